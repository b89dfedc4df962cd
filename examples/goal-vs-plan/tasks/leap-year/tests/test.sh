#!/bin/bash
found=$(python3 -B -c 'from leap import is_leap; print([y for y in (1900, 2000, 2023, 2024) if is_leap(y)])')
if [ "$found" = "[2000, 2024]" ]; then echo 1; else echo 0; fi > /logs/verifier/reward.txt
