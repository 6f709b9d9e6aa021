#!/bin/sh
got=$(sh greet.sh world)
[ "$got" = "Hello, world!" ] || { echo "FAIL: got '$got'"; exit 1; }
echo "PASS"
