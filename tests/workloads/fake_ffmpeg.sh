#!/bin/sh
# Stands in for ffmpeg. It notes each run, and holds a segment until the test's gate lets it end.
for output; do :; done
name=$(basename "$output" .ts)
if [ "${output##*.}" = ts ]; then
    exec 9>"$TEST_FOLDER/${name%-*}.lock"
    flock -n 9 || echo "overlap $name $$" >>"$TEST_FOLDER/encoders"
    echo "start $name $$" >>"$TEST_FOLDER/encoders"
    until [ -e "$TEST_FOLDER/gate-${name#*-}" ]; do sleep 0.1 9>&-; done
    sleep "$SEGMENT_TAKES" 9>&-
fi
echo "end $name $$" >>"$TEST_FOLDER/encoders"
: >"$output"
