# How programs read their arguments, as far as the guard needs it. A name can have a second word.
#
#   valued   flags that take a value
#   runs     what follows the flags and `skip` operands: a `command`, or a shell `script`;
#            or that it is an interpreter, of `shell` or of `other` code
#   code     flags whose value is code
#   chdir    flags whose value is the folder to run in
#   inert    flags with which it runs nothing

- { names: [sudo, doas], runs: command, valued: [-u, -g, -h, -p, -C, -R, -T, -U, --user, --group], chdir: [-D, --chdir], inert: [-l] }
- { names: [env], runs: command, valued: [-u, --unset], chdir: [-C, --chdir], code: [-S, --split-string] }
- { names: [command], runs: command, inert: [-v, -V] }
- { names: [builtin, nohup, setsid, busybox, unbuffer, coproc, caffeinate, bunx], runs: command }
- { names: [exec], runs: command, valued: [-a] }
- { names: [time], runs: command, valued: [-f, -o, --format, --output] }
- { names: [nice, ionice], runs: command, valued: [-n, -c, --adjustment] }
- { names: [stdbuf, strace], runs: command, valued: [-i, -o, -e] }
- { names: [timeout], runs: command, skip: 1, valued: [-k, -s, --kill-after, --signal] }
- { names: [flock], runs: command, skip: 1, valued: [-w, -E], code: [-c, --command] }
- { names: [chroot, taskset], runs: command, skip: 1 }
- { names: [xargs], runs: command, valued: [-I, -J, -n, -P, -L, -d, -s, -E, -a, --max-args, --max-procs, --delimiter] }
- { names: [npx, npm exec, pnpm exec, bundle exec, poetry run, uv run], runs: command, valued: [-p, --package, --with] }
- { names: [docker exec, podman exec, docker compose exec], runs: command, skip: 1, valued: [-u, -e, --user, --env], chdir: [-w] }
- { names: [kubectl exec], runs: command, skip: 1, valued: [-c, -n, --container, --namespace] }
- { names: [eval, git submodule foreach], runs: script }
- { names: [watch], runs: script, valued: [-n, --interval] }
- { names: [ssh], runs: script, skip: 1, valued: [-p, -i, -l, -o, -F, -J, -L, -R, -D, -S, -b, -c, -m, -E] }
- { names: [su, runuser, script], runs: script, skip: 1, valued: [-s, -u], code: [-c, --command] }
- { names: [sh, bash, zsh, dash, ksh, ash, fish, source, .], runs: shell, valued: [-o, -O, --rcfile], inert: [-n] }
- { names: [python, python2, python3], runs: other, code: [-c], valued: [-W, -X], inert: [-m] }
- { names: [perl, ruby], runs: other, code: [-e, -E], valued: [-I, -M, -r] }
- { names: [node, bun], runs: other, code: [-e, -p, --eval, --print], valued: [-r] }
- { names: [php], runs: other, code: [-r] }
- { names: [git], valued: [-C, -c, -m, -b, -B, -s, -e, -o, --git-dir, --work-tree, --namespace, --source] }
- { names: [curl], valued: [-o, --output, -H, -X, -d, -u, -A, -F, -m, -w, --retry, --proto] }
- { names: [wget], valued: [-O, --output-document, -o, -P, -T, -t] }
- { names: [systemctl], valued: [-H, -M, -t, -s] }
- { names: [mysqladmin, mariadb-admin], valued: [-u, -h, -P] }
- { names: [rsync], valued: [-e, --exclude, --include] }
- { names: [kill], valued: [-s, -n] }
- { names: [read], valued: [-d, -p, -n, -t, -u] }
- { names: [grep, head, tail, sort], valued: [-n, -k] }
