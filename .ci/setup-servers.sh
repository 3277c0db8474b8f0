# PostgreSQL and Redis, for the tests of their back ends. The tests start and stop them.
servers=()
compgen -G '/usr/lib/postgresql/*/bin/initdb' >/dev/null || command -v initdb >/dev/null ||
  servers+=(postgresql)
command -v redis-server >/dev/null || servers+=(redis-server)

if ((${#servers[@]})); then
  as_root=(env DEBIAN_FRONTEND=noninteractive)
  ((EUID == 0)) || as_root=(sudo "${as_root[@]}")
  "${as_root[@]}" apt-get update -qq
  "${as_root[@]}" apt-get install -y -qq --no-install-recommends "${servers[@]}"
fi
