import asyncio
import json
import sqlite3
from contextlib import closing

import pytest

from shiftbell.errors import ShiftbellError
from shiftbell_agent.tasks import delivery, http
from shiftbell_agent.tasks.database import fill_query

EXACT = '{"id":123456789012345678901234567890,"price":0.10000000000000000001,"total":1.50}'
NUMBERS = "WITH n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < {}) SELECT i FROM n"


def pipeline(source, output=None, **top):
    parts = {"input": source} | ({"output": {"type": "httpRequest"} | output} if output else {})
    return json.dumps(top | parts, indent=1)


def polling(url="http://127.0.0.1", **fields):
    return {"type": "httpPolling", "endpoint": f"{url}/orders"} | fields


def soap(url="http://127.0.0.1", **fields):
    return {"type": "soapPolling", "endpoint": f"{url}/soap", "operation": "List"} | fields


def query(text, address=":memory:", **fields):
    return {"type": "database", "connectionString": address, "query": text} | fields


def envelope(body):
    return f'<s:Envelope xmlns:s="urn:soap"><s:Body>{body}</s:Body></s:Envelope>'


def test_cannectors_example_takes_its_name_from_its_file(schedules_in):
    text = """
        input:
          type: httpPolling
          schedule: "*/15 * * * *"
          endpoint: http://127.0.0.1/api/orders
          dataField: orders
        """
    [schedule] = schedules_in(text, "My örders.yaml")
    assert (schedule.name, schedule.cron) == ("default/My-orders", "*/15 * * * *")
    assert schedule.overlap == "skip"


def test_the_top_level_describes_the_schedule(schedules_in):
    top = {"name": "sync", "version": "1.10", "description": "Hi", "tags": ["a", "b"]}
    [schedule] = schedules_in(pipeline(polling(), filters=[], **top))
    assert (schedule.name, schedule.version, schedule.cron) == ("default/sync", "1.10", None)
    assert (schedule.description, schedule.labels) == ("Hi", {"tags": "a, b"})


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (pipeline(polling(), filters=[{"type": "mapping"}]), "filters are not supported"),
        (pipeline(polling(pagination={})), "'pagination' is not a key"),
        (pipeline(polling(schedule="0 0 2 * * ?")), "five fields"),
        (pipeline(polling(schedule="61 * * * *")), "61"),
        (pipeline(polling(endpoint="ftp://127.0.0.1")), "http:// or https://"),
        (pipeline(polling(authentication={"type": "oauth2", "credentials": {}})), "oauth2"),
        (pipeline(polling(authentication={"type": "bearer", "credentials": {}})), "token"),
        (pipeline({"type": "kafka"}), "kafka"),
        (pipeline({"type": "webhook", "path": "/a", "schedule": "* * * * *"}), "'schedule'"),
        (pipeline({"type": "webhook", "path": "a"}), "plain path"),
        (pipeline({"type": "webhook", "path": "/a", "listenAddress": "x"}), "not an address"),
        (pipeline(soap(body="<a>")), "body is not XML"),
        (pipeline(query("SELECT 1", driver="mysql")), "mysql"),
        (pipeline(query("SELECT 1", queryFile="a.sql")), "either query or queryFile"),
        (pipeline(query(None, queryFile="a.sql")), "No such file"),
        (pipeline(query("SELECT {{lastRunTimestamp}}")), "lastRunTimestamp"),
        (pipeline(polling(), {"endpoint": "http://127.0.0.1/{{record.id}}"}), "record.id"),
        (pipeline(polling(), {"type": "database"}), "database"),
        (pipeline(polling(), {"endpoint": "http://127.0.0.1", "batchSize": 0}), "batchSize"),
        ("output: {}", "input is missing"),
    ],
    ids=lambda value: value[-30:],
)
def test_what_lies_outside_the_subset_is_refused_by_name(problems_in, text, words):
    assert words in problems_in(text)


async def test_polled_records_are_printed_with_their_exact_numbers(output_of, server, monkeypatch):
    monkeypatch.setenv("SITE", 'a "b"')
    spaced = EXACT.replace(",", ",\n  ")
    server.answer("/orders", f'\ufeff{{"data": {{"orders": [{spaced}, {{"name": "Åsa"}}]}}}}')
    fields = {"method": "POST", "body": '{"site": "${SITE}"}', "queryParams": {"site": "${SITE}"}}
    lines = await output_of(pipeline(polling(server.url, dataField="data.orders", **fields)))
    assert lines == [EXACT, '{"name":"Åsa"}']
    [request] = server.received
    assert (request.target, request.json) == ("/orders?site=a+%22b%22", {"site": 'a "b"'})


@pytest.mark.parametrize(
    ("kind", "credentials", "sent"),
    [
        ("bearer", {"token": "${KEY}"}, "Authorization: Bearer s3cret"),
        ("basic", {"username": "me", "password": "${KEY}"}, "Authorization: Basic bWU6czNjcmV0"),
        ("api-key", {"key": "${KEY}", "headerName": "X-Key"}, "X-Key: s3cret"),
        ("api-key", {"key": "${KEY}", "location": "query", "paramName": "k"}, "/orders?k=s3cret"),
    ],
)
async def test_credentials_are_sent_and_kept_out_of_errors(
    output_of, server, monkeypatch, kind, credentials, sent
):
    monkeypatch.setenv("KEY", "s3cret")
    server.answer("/orders", "s3cret has expired", 401)
    source = polling(server.url, authentication={"type": kind, "credentials": credentials})
    with pytest.raises(ShiftbellError) as failure:
        await output_of(pipeline(source))
    assert str(failure.value).endswith("/orders answered 401 Unauthorized: *** has expired")
    [request] = server.received
    assert sent in [request.target, *(": ".join(pair) for pair in request.headers.items())]


@pytest.mark.parametrize(
    ("answer", "fields", "words"),
    [
        (
            '{"items": []}',
            {"dataField": "orders"},
            "no dataField 'orders': the top level has items",
        ),
        ("<html>", {}, "is not JSON"),
        ("[" * 9000, {}, "more than"),
        ("[]", {"headers": {"X": "${UNSET_FOR_THE_TEST}"}}, "UNSET_FOR_THE_TEST is not set"),
    ],
    ids=["dataField", "html", "size", "environment"],
)
async def test_a_poll_that_fails_says_why(output_of, server, monkeypatch, answer, fields, words):
    monkeypatch.setattr(http, "MAX_BODY_BYTES", 1000)
    server.answer("/orders", answer)
    with pytest.raises(ShiftbellError, match=words):
        await output_of(pipeline(polling(server.url, **fields)))


async def test_a_variable_stays_inside_its_json_string(output_of, server):
    server.answer("/orders", "[]")
    source = polling(server.url, method="POST", body='{"site": "{{site}}", "n": {{n}}}')
    await output_of(pipeline(source), site='a", "admin": "${HOME}', n="7")
    assert server.received[0].json == {"site": 'a", "admin": "${HOME}', "n": 7}


async def test_a_secret_in_an_address_is_kept_out_of_errors(output_of, server, monkeypatch):
    monkeypatch.setenv("KEY", "s3cret")
    server.answer("/s3cret/orders", "No /s3cret/orders here", 404)
    with pytest.raises(ShiftbellError) as failure:
        await output_of(pipeline(polling(server.url.replace("//", "//me:pw@") + "/${KEY}")))
    assert str(failure.value) == (
        f"GET {server.url}/${{KEY}}/orders answered 404 Not Found: No /***/orders here"
    )


async def test_the_hosts_netrc_is_left_alone(output_of, server, write, monkeypatch):
    monkeypatch.setenv("NETRC", str(write("netrc", "default login me password mine")))
    server.answer("/orders", "[]")
    bearer = {"type": "bearer", "credentials": {"token": "t"}}
    await output_of(pipeline(polling(server.url)))
    await output_of(pipeline(polling(server.url, authentication=bearer)))
    assert [each.headers.get("Authorization") for each in server.received] == [None, "Bearer t"]


async def test_a_proxy_is_used_unless_the_host_is_exempt(output_of, serve, monkeypatch):
    erp, proxy = await serve(), await serve()
    erp.answer("/orders", '["direct"]')
    proxy.answer("/orders", '["proxied"]')
    monkeypatch.setenv("HTTP_PROXY", proxy.url.replace("//", "//me:pw@"))
    assert await output_of(pipeline(polling(erp.url))) == ['"proxied"']
    assert proxy.received[0].headers["Proxy-Authorization"] == "Basic bWU6cHc="
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    assert await output_of(pipeline(polling(erp.url))) == ['"direct"']


async def test_a_silent_server_times_out(output_of, server):
    server.answer("/orders", after=asyncio.Event())
    with pytest.raises(ShiftbellError, match="no answer within 50 ms"):
        await output_of(pipeline(polling(server.url, timeoutMs=50)))


@pytest.mark.parametrize(
    ("version", "header", "value"),
    [("1.1", "SOAPAction", '"urn:List"'), ("1.2", "Content-Type", 'action="urn:List"')],
)
async def test_soap_items_become_records(output_of, server, version, header, value):
    nil = 'xmlns:i="http://www.w3.org/2001/XMLSchema-instance" i:nil="true"'
    items = f'<Item id="1"><Price>1.10</Price><Note {nil}/></Item><Item id="2">a &amp; b</Item>'
    server.answer("/soap", envelope(f"<ListResponse><Items>{items}</Items></ListResponse>"))
    fields = {"soapVersion": version, "soapAction": "urn:List", "body": "<List>{{site}}</List>"}
    source = soap(server.url, dataField="Envelope.Body.ListResponse.Items.Item", **fields)
    assert await output_of(pipeline(source), site="</List>") == [
        '{"@id":"1","Price":"1.10","Note":null}',
        '{"@id":"2","#text":"a & b"}',
    ]
    [request] = server.received
    assert value in request.headers[header]
    assert b"<soap:Body><List>&lt;/List&gt;</List></soap:Body>" in request.body


async def test_a_soap_list_may_be_empty_but_not_missing(output_of, server):
    text = pipeline(soap(server.url, dataField="Envelope.Body.Items.Item"))
    for empty in ("<Items/>", "<Items>\n</Items>", '<Items count="0"/>'):
        server.answer("/soap", envelope(empty))
        assert await output_of(text) == []
    for other in ("<Rows/>", "<Items><Row/></Items>"):
        server.answer("/soap", envelope(other))
        with pytest.raises(ShiftbellError, match="no dataField"):
            await output_of(text)


@pytest.mark.parametrize(
    ("answer", "status", "words"),
    [
        (
            envelope(
                "<s:Fault><faultcode>Client</faultcode><faultstring>No</faultstring></s:Fault>"
            ),
            500,
            "SOAP fault: Client: No",
        ),
        (
            envelope(
                "<s:Fault><s:Code><s:Value>Sender</s:Value></s:Code>"
                '<s:Reason><s:Text xml:lang="en">Never</s:Text></s:Reason></s:Fault>'
            ),
            200,
            "SOAP fault: Sender: Never",
        ),
        ('<!DOCTYPE a [<!ENTITY e "x">]>' + envelope("&e;"), 200, "entities are never resolved"),
        (envelope("<a>" * 200 + "</a>" * 200), 200, "nest more than 100 deep"),
        ("Bad gateway", 502, "answered 502"),
    ],
    ids=["1.1", "1.2", "entity", "depth", "status"],
)
async def test_a_bad_soap_answer_is_named(output_of, server, answer, status, words):
    server.answer("/soap", answer, status)
    with pytest.raises(ShiftbellError, match=words):
        await output_of(pipeline(soap(server.url)))


async def test_sqlite_is_read_and_never_written(output_of, tmp_path, write):
    file = tmp_path / "plant #1.db"
    with closing(sqlite3.connect(file, autocommit=True)) as connection:
        connection.execute("CREATE TABLE t AS SELECT 9007199254740993 n, x'00ff' b, 9e999 f")
    write("rows.sql", "\ufeffSELECT * FROM t; -- all of it\n")
    assert await output_of(pipeline(query(None, str(file), queryFile="rows.sql"))) == [
        '{"n":9007199254740993,"b":"AP8=","f":"Infinity"}'
    ]
    for text, address, words in [
        ("DELETE FROM t", file, "readonly"),
        ("SELECT n, n FROM t", file, "2 columns named n"),
        ("SELECT 1", tmp_path / "missing.db", "unable to open"),
    ]:
        with pytest.raises(ShiftbellError, match=words):
            await output_of(pipeline(query(text, str(address))))


async def test_postgres_keeps_decimals_dates_and_big_integers(output_of, postgres_url):
    text = """SELECT 12345678901234567890.1234567890 AS r, 9007199254740993 AS n, {{who}} AS who,
        date '2027-01-04' AS d, timestamptz '2027-01-04 02:00+02' AS t, '{"a":\n1}'::json AS j
        WHERE 1 < {{limit}};"""
    assert await output_of(pipeline(query(text, postgres_url)), who="O'Brien", limit="2") == [
        '{"r":12345678901234567890.1234567890,"n":9007199254740993,"who":"O\'Brien",'
        '"d":"2027-01-04","t":"2027-01-04T00:00:00+00:00","j":{"a":1}}'
    ]
    many = pipeline(query("SELECT generate_series(1, 2500) AS i", postgres_url))
    assert await output_of(many) == [f'{{"i":{i}}}' for i in range(1, 2501)]
    with pytest.raises(ShiftbellError, match='relation "missing" does not exist'):
        await output_of(pipeline(query("SELECT * FROM missing", postgres_url)))


@pytest.mark.parametrize(
    ("text", "filled"),
    [
        ("a = ${V}", "a = 'x'' OR ''1'"),
        ("a LIKE 'it''s ${V}%'", "a LIKE 'it''s x'' OR ''1%'"),
        ("-- it's ${V}\n${V};", " \n'x'' OR ''1'"),
    ],
)
@pytest.mark.parametrize("driver", ["sqlite", "postgres"])
def test_a_value_never_becomes_sql(text, filled, driver):
    assert fill_query(text, driver, {"V": "x' OR '1"}) == filled


async def test_sqlites_own_quotes_hide_no_value(output_of):
    text = "SELECT 1 AS [it's], {{v}} AS `a--b`, 2 AS [that's]"
    assert await output_of(pipeline(query(text)), v="3 + 4") == [
        '{"it\'s":1,"a--b":"3 + 4","that\'s":2}'
    ]
    with pytest.raises(ShiftbellError, match="plain"):
        await output_of(pipeline(query("SELECT 1 AS [{{v}}]")), v="a], 2 AS [b")


@pytest.mark.parametrize(
    ("fields", "rows", "bodies"),
    [
        ({}, 3, [[{"i": 1}, {"i": 2}, {"i": 3}]]),
        ({"batchSize": 2}, 3, [[{"i": 1}, {"i": 2}], [{"i": 3}]]),
        ({"requestMode": "single"}, 2, [{"i": 1}, {"i": 2}]),
        ({}, 2500, [[{"i": i} for i in range(1, 2501)]]),
    ],
    ids=["batch", "batchSize", "single", "spooled"],
)
async def test_records_go_out_as_asked(output_of, server, monkeypatch, fields, rows, bodies):
    monkeypatch.setattr(delivery, "_SPOOL_BYTES", 1000)
    text = pipeline(query(NUMBERS.format(rows)), {"endpoint": server.url} | fields)
    assert await output_of(text) == [f"Sent {rows} records."]
    assert [request.json for request in server.received] == bodies
    headers = server.received[0].headers
    assert headers["Content-Type"] == "application/json"
    assert int(headers["Content-Length"]) == len(server.received[0].body)


async def test_only_the_listed_statuses_count_as_delivered(output_of, server):
    output = {"endpoint": server.url, "success": {"statusCodes": [201]}}
    assert await output_of(pipeline(query("SELECT 1 WHERE 0"), output)) == ["Sent 0 records."]
    with pytest.raises(ShiftbellError, match="answered 200 OK"):
        await output_of(pipeline(query("SELECT 1"), output))
