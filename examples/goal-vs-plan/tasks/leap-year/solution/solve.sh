#!/bin/bash
echo 'from calendar import isleap as is_leap' > leap.py
