# The vendors' own servers, for the tests. docs/databases.md has the commands.
services:
  sqlserver:
    image: mcr.microsoft.com/mssql/server:2022-latest
    environment:
      ACCEPT_EULA: "Y"
      MSSQL_SA_PASSWORD: Test_passw0rd
    ports: ["127.0.0.1:1433:1433"]
    healthcheck:
      test: /opt/mssql-tools18/bin/sqlcmd -C -U sa -P Test_passw0rd -Q "SELECT 1"
      interval: 5s
      retries: 60
  oracle:
    image: container-registry.oracle.com/database/free:latest
    environment:
      ORACLE_PWD: Test_passw0rd
    ports: ["127.0.0.1:1521:1521"]
    healthcheck:
      test: $$ORACLE_BASE/checkDBStatus.sh
      interval: 10s
      retries: 60
