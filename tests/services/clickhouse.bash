# shellcheck shell=bash
# Debian's ClickHouse, which is too old for the target but has the real HTTP interface. Its one user
# is "cdc", with the password "secret".

service_prepare() {
  cat >"$DIR/config.xml" <<XML
<yandex>
  <listen_host>127.0.0.1</listen_host>
  <http_port>$PORT</http_port>
  <path>$DIR/data/</path>
  <logger><console>1</console><level>warning</level></logger>
  <mark_cache_size>1000000</mark_cache_size>
  <users_config>$DIR/config.xml</users_config>
  <profiles><default/></profiles>
  <quotas><default/></quotas>
  <users><cdc>
    <password>secret</password><profile>default</profile><quota>default</quota>
    <networks><ip>127.0.0.1</ip></networks>
  </cdc></users>
</yandex>
XML
}

service_run() { PATH=$PATH:/usr/sbin TZ=UTC exec clickhouse-server --config-file="$DIR/config.xml"; }
service_is_ready() { curl --silent --fail --noproxy '*' --max-time 10 "http://127.0.0.1:$PORT/ping"; }
