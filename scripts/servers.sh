# Throwaway servers on loopback, for scripts to source. They are stopped and removed on exit.

scratch=$(mktemp -d)
chmod 755 "$scratch"
stoppers=()
trap 'for stop in ${stoppers[@]+"${stoppers[@]}"}; do $stop || true; done; rm -rf "$scratch"' EXIT

install_packages() {
  local sudo=
  [ "$(id -u)" = 0 ] || sudo=sudo
  $sudo apt-get update -qq
  $sudo env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq "$@"
}

is_free() { ! (exec 3<>"/dev/tcp/127.0.0.1/$1") 2>/dev/null; }

# Below the range that the kernel hands to outgoing connections.
free_port() {
  local port
  until port=$((20000 + RANDOM % 10000)) && is_free "$port"; do :; done
  echo "$port"
}

# A private CA in $scratch, and a certificate for 127.0.0.1 that serves both ends.
command -v openssl >/dev/null || install_packages openssl
new_key=(-newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2)
openssl req -x509 "${new_key[@]}" -subj /CN=ca -keyout "$scratch/ca.key" -out "$scratch/ca.pem" 2>/dev/null
openssl req -x509 "${new_key[@]}" -subj /CN=other -keyout "$scratch/other-ca.key" -out "$scratch/other-ca.pem" 2>/dev/null
openssl req -x509 "${new_key[@]}" -subj /CN=localhost -CA "$scratch/ca.pem" -CAkey "$scratch/ca.key" \
  -addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=CA:FALSE \
  -keyout "$scratch/server.key" -out "$scratch/server.pem" 2>/dev/null

# PostgreSQL refuses to run as root.
as_postgres=
[ "$(id -u)" != 0 ] || as_postgres="env -C / runuser -u postgres --"

find_postgres() {
  local initdb
  initdb=$(command -v initdb || ls /usr/lib/postgresql/*/bin/initdb 2>/dev/null | sort -V | tail -n 1)
  [ -n "$initdb" ] && dirname "$initdb"
}

# start_postgres NAME [SETTINGS] sets $postgres_url and $postgres_crash,
# which is a command that crashes the cluster and starts it again.
start_postgres() {
  find_postgres >/dev/null || install_packages postgresql
  local bin home=$scratch/$1 port control
  bin=$(find_postgres)
  port=$(free_port)
  mkdir "$home"
  cp "$scratch"/server.{pem,key} "$home"
  [ "$(id -u)" != 0 ] || chown -R postgres "$home"
  $as_postgres "$bin/initdb" -D "$home/data" -U postgres -A trust -E UTF8 --locale=C --no-sync >/dev/null
  control="$as_postgres $bin/pg_ctl -s -w -D $home/data -l $home/log -m immediate"
  stoppers+=("$control stop")
  $control start -o "-c listen_addresses=127.0.0.1 -c port=$port -c unix_socket_directories= -c max_connections=300 \
    -c fsync=off -c ssl=on -c ssl_cert_file=$home/server.pem -c ssl_key_file=$home/server.key ${2:-}"
  postgres_url=postgres://postgres@127.0.0.1:$port/postgres postgres_crash="$control restart"
}

wait_for_port() {
  for _ in $(seq 1800); do is_free "$1" || return 0; sleep 0.1; done
  echo "nothing listens on port $1" >&2
  return 1
}

# start_broker HOME PORT COMMAND... writes HOME/crash, which kills the broker and starts it again, and runs that.
start_broker() {
  local home=$1 port=$2
  shift 2
  cat >"$home/crash" <<SCRIPT
#!/usr/bin/env bash
$(declare -f is_free wait_for_port)
[ ! -f $home/pid ] || kill -9 -- -\$(cat $home/pid)
[ "\${1:-}" != stop ] || exit 0
until is_free $port; do sleep 0.1; done
set -m
$(printf '%q ' "$@") >>$home/log 2>&1 </dev/null &
echo \$! >$home/pid
wait_for_port $port
SCRIPT
  chmod +x "$home/crash"
  stoppers+=("$home/crash stop")
  "$home/crash"
}

# start_nats NAME sets $nats_url and $nats_crash. With `tls` after the name it wants TLS and a password.
start_nats() {
  PATH=$PATH:/usr/sbin
  command -v nats-server >/dev/null || install_packages nats-server
  local home=$scratch/$1 port secured=()
  port=$(free_port)
  mkdir "$home"
  [ "${2:-}" != tls ] || secured=(--tlsverify --tlscert "$scratch/server.pem" --tlskey "$scratch/server.key" --tlscacert "$scratch/ca.pem" --user app --pass 's3cr/t')
  start_broker "$home" "$port" nats-server -a 127.0.0.1 -p "$port" -js -sd "$home" ${secured[@]+"${secured[@]}"}
  nats_url=nats://127.0.0.1:$port nats_crash=$home/crash
}

# start_rabbitmq NAME sets $amqp_url, $amqps_url and $amqp_crash.
start_rabbitmq() {
  local server=/usr/lib/rabbitmq/bin/rabbitmq-server home=$scratch/$1 port tls_port mapper_port
  [ -x $server ] || install_packages --no-install-recommends rabbitmq-server
  port=$(free_port) tls_port=$(free_port) mapper_port=$(free_port)
  mkdir "$home"
  echo '[].' >"$home/plugins"
  cat >"$home/rabbitmq.conf" <<CONF
listeners.tcp.1 = 127.0.0.1:$port
listeners.ssl.1 = 127.0.0.1:$tls_port
ssl_options.cacertfile = $scratch/ca.pem
ssl_options.certfile = $scratch/server.pem
ssl_options.keyfile = $scratch/server.key
ssl_options.verify = verify_peer
ssl_options.fail_if_no_peer_cert = true
distribution.listener.interface = 127.0.0.1
max_message_size = 1048576
CONF
  mkdir "$home/mapper"
  start_broker "$home/mapper" "$mapper_port" epmd -address 127.0.0.1 -port "$mapper_port"
  start_broker "$home" "$port" env HOME="$home" ERL_EPMD_PORT="$mapper_port" RABBITMQ_NODENAME=test@localhost \
    RABBITMQ_DIST_PORT="$(free_port)" RABBITMQ_CONFIG_FILE="$home/rabbitmq.conf" RABBITMQ_MNESIA_BASE="$home/data" \
    RABBITMQ_LOG_BASE="$home" RABBITMQ_ENABLED_PLUGINS_FILE="$home/plugins" RABBITMQ_CONF_ENV_FILE=/dev/null \
    RABBITMQ_SERVER_ADDITIONAL_ERL_ARGS='+sbwt none +sbwtdcpu none +sbwtdio none' $server
  amqp_url=amqp://guest:guest@127.0.0.1:$port amqps_url=amqps://127.0.0.1:$tls_port amqp_crash=$home/crash
}
