#!/bin/bash
printf 'def count_words(text):\n    return len(text.split())\n' > words.py
