#!/bin/bash
found=$(python3 -B -c 'from words import count_words; print([count_words(t) for t in ("", "one", " a  b ")])')
if [ "$found" = "[0, 1, 2]" ]; then echo 1; else echo 0; fi > /logs/verifier/reward.txt
