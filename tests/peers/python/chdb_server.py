"""chdb_server.py PORT DIRECTORY: ClickHouse's engine behind a minimal HTTP interface on loopback.

SQL, types, parts and merges are ClickHouse's own. The library cannot listen or read a request's
body, so input() becomes file(), and queries run one at a time. There is no authentication.
"""
import http.server
import os
import re
import sys
import threading
import urllib.parse

from chdb import session

DIRECTORY = os.path.abspath(sys.argv[2])
SESSION = session.Session(DIRECTORY + "/data")
LOCK = threading.Lock()
applied_statements = {}


def apply_once(kind, statement):
    if applied_statements.get(kind) != statement:
        SESSION.query(statement)
        applied_statements[kind] = statement


def run_query(parameters, body):
    query = parameters.pop("query", None)
    output_format = parameters.pop("default_format", "TabSeparated")
    apply_once("database", f"USE `{parameters.pop('database', 'default')}`")
    for name, value in parameters.items():
        if name not in ("query_id", "wait_end_of_query"):
            apply_once(name, f"SET {name} = '{value}'")
    if query is None:
        query = body.decode()
    else:
        with open(DIRECTORY + "/input", "wb") as file:
            file.write(body)
        query = query.replace(" FROM input(", f" FROM file('{DIRECTORY}/input', RowBinary, ", 1)
        query = query.removesuffix(" FORMAT RowBinary")
    match = re.search(r" FORMAT (\w+)$", query)
    return SESSION.query(query[:match.start()] if match else query, match[1] if match else output_format).bytes()


class Handler(http.server.BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_POST(self):
        length = int(self.headers["Content-Length"])
        body = self.rfile.read(length)
        if len(body) < length:
            self.close_connection = True
            return
        try:
            with LOCK:
                status, output = 200, run_query(dict(urllib.parse.parse_qsl(self.path.partition("?")[2])), body)
        except Exception as error:
            status, output = 500, str(error).encode()
        self.send_response(status)
        self.send_header("Content-Length", str(len(output)))
        self.end_headers()
        self.wfile.write(output)


http.server.ThreadingHTTPServer(("127.0.0.1", int(sys.argv[1])), Handler).serve_forever()
