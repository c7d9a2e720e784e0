import json
import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from skyeval.model import Content, Evidence, Message, Text, ToolCall, ToolResult
from skyeval.rules.masking import Masker
from skyeval.settings.privacy import Privacy
from tests.rules.calls import call_of

MASKER = Masker(Privacy(), b"secret")
RANDOM = "Zk3x9Qp7Lm2Vb8Rt5Yw1Nc4Hd6Fg0Js2Ae"

# The part between « and » must be replaced, and nothing else.
MASKED = {
    "email": [
        "Write to «ann.lee+shop@example.co.uk».",
        "我的邮箱是«zhang_san@163.com»请回复",
        "邮箱«12345678@qq.com»。",
        "<«ann@example.com»>",
        "'«o'brien@example.ie»'",
        "«josé@example.es»",
        "«ann＠example.com»",
        "/users?mail=«ann%40example.com»&page=2",
        "first line\\n«ann@example.com»",
        "«ANN@EXAMPLE.COM»",
        "«13812345678@139.com»",
    ],
    "card": [
        "Pay with «4111 1111 1111 1111» please",
        "«4111-1111-1111-1111»",
        "«4111111111111111»",
        "«4111 1111 1111 1111» 12/29 123",
        "«4111 1111 1111 1111» 123",
        "Amex «3782 822463 10005».",
        "«378282246310005»",
        "«5555\u00a05555\u00a05555\u00a04444»",
        "卡号«6222021234567890123»已冻结",
        "银行卡号：«6222 0212 3456 7890 123»",
        "用«4111111111111111»付款",
        "«４１１１１１１１１１１１１１１１»",
        "Charge my order to card «4111111111111111»",
        "Refund this order: «4111 1111 1111 1111»",
        "mycardis«4111111111111111»thanks",
        "7,«4111111111111111»,2029",
    ],
    "phone": [
        "我的手机号是«13812345678»请联系",
        "«138 1234 5678»",
        "«138-1234-5678»",
        "«+86 138 1234 5678»",
        "«+8613812345678»",
        "«１３８１２３４５６７８»",
        "座机«010-12345678»",
        "«0755-8765 4321»",
        "Call «(415) 555-0132» today",
        "«415-555-0132» x12",
        "«415.555.0132».",
        "«1-800-555-0199»",
        "(«+1 415 555 0132»)",
        "«+1 (415) 555-0132»",
        "«+44 20 7946 0958»",
        "«+44 (0)20 7946 0958»",
        "«+49 151 23456789»",
        "«+91 98765 43210»",
        "«020 7946 0958»",
        "«07700 900123»",
        "«06 12 34 56 78»",
        "My phone number is «4155550132».",
        "call me at «555-0132»",
        "Tel:«4155550132»",
        "加VX«13812345678»",
        "my number is «4155550132»",
        "1.«13812345678»",
        "订单有问题，电话«13812345678»",
        "Order 20240115, «13812345678»",
        "2024-01-15 «13812345678»",
    ],
    "id": [
        "身份证号«11010519491231002X»已验证",
        "«11010519491231002x»",
        "«110105 19491231 002X»",
        "«110105-1949-1231-002X»",
        "查订单 «11010519491231002X»",
        "ID«110101199003074477»",
        "身份证：«110105491231002»",
    ],
    "secret": [
        f"Use «sk-proj-{RANDOM}» for it",
        f"密钥是«sk-{RANDOM}»请保管",
        f"thekey«sk-{RANDOM}»",
        "«sk-abcdefghijklmnopqrstuvwxyz»",
        f"«ghp_{RANDOM}»",
        f"«xoxb-1234567890-{RANDOM}»",
        "«AKIA" + "IOSFODNN7EXAMPLE»",
        f"aws_secret_access_key = «{RANDOM}/K7+b»",
        f"«eyJhbGciOiJIUzI1NiJ9.eyJzdWIiOiIxIn0.{RANDOM}»",
        f"Authorization: Bearer «{RANDOM}»",
        "Authorization: Basic «dXNlcjpwYXNzd29yZA==»",
        "Authorization=[Basic «dXNlcjpwYXNzd29yZA==»]",
        "Accept=[*/*]\nCookie=[«JSESSIONID=1A530637289A; theme=dark»]",
        "{user=[ann], password=[«hunter22»]}",
        "curl -s -u ann:«s3cr3t-pw» https://example.com",
        "mysql -uroot -p«S3cr3t» shop",
        "postgres://app:«s3cr3t»@db.example.com/shop",
        "redis://:«p@ss»@cache:6379",
        f"«-----BEGIN RSA PRIVATE KEY-----\n{RANDOM}\n-----END RSA PRIVATE KEY-----» ok",
        f"cut off: «-----BEGIN PRIVATE KEY-----\n{RANDOM}\n{RANDOM}»",
        "PASSWORD IS «Hunter2!»",
        "export OPENAI_KEY=«abcd1234abcd1234abcd»",
        "DB_PASS=«swordfish»",
        "My password is «hunter2».",
        "password: «Tr0ub4dor&3»",
        "password: «swordfish»",
        "**Password:** «hunter2»",
        "DB_PASSWORD=«swordfish» ./run",
        "mysql --password «hunter22»",
        'password = "«correct horse battery»"',
        "我的密码是«abc12345»，帮我登录",
        "密码：«123456»",
        f"GET /v1?api_key=«{RANDOM}»&page=2",
        "<password>«hunter2»</password>",
        f"Cookie: «sid={RANDOM}»",
        'cut {\\"password\\": \\"«hunter2»\\", \\"a',
    ],
}

KEPT = [
    "On 2024-01-15 10:30:45, 15/01/2024, 01-02-2024 10:30 or 2024年1月15日, 20240115103045",
    "From 2024-01-15 2024-02-15, or 2019-2023 2024",
    "It costs $1,299.99, ¥13812345678, 13812345678元 or 1 299 000,00 €",
    "Order 20240115123456789, order #112-3456789-1234567, ORD-2024-001234",
    "Order number: 4111111111111111",
    "Order #13812345678 has shipped",
    "订单号13812345678已发货，订单编号：202401151234567890，快递单号SF1381234567890",
    "ORD-13812345678",
    "1234567890123456 and 4111111111111112",
    "At 1705314645 or 1705314645123",
    "pi is 3.13812345678 and 0.4111111111111111",
    "4bf92f3577b34da6a13812345678e4736 and 550e8400-e29b-41d4-a716-446655440000",
    "192.168.100.200, 10.0.0.1:8080, v1.22.333, ISBN 978-3-16-148410-0",
    "Scores: 100 200 300 400 500 600",
    "Revenue grew +1234567.89",
    "git@github.com:apache/skywalking.git, icon@2x.png, react@18.2.0, @ann",
    "The password is incorrect. Reset your password to continue. Password: choose a long one.",
    "The token is expired, max_tokens: 100000, each token costs 2 cents, the secret is patience.",
    "The password is case-sensitive and the bearer instrument is valid.",
    'api_key = os.environ["KEY"]; password=${DB_PASSWORD}; token: <your-token>; api_key="YOUR_API_KEY"',
    "def login(password: str, token=None): connect(password=password)",
    "task-management-system-2024 and risk-assessment-framework, sk-learn-is-a-library",
    "密码至少8位，忘记密码请重置",
    "token = b64encode(userpass).decode(); PRIMARY_KEY = 'customer_account_number'; text=2310144",
    "Call me on 2024-01-15",
    "https://example.com:8080/a?b=c",
]


def shapes(text):
    return re.sub(r"\[([\w-]+)_[a-z2-7]{8}\]", r"<\1>", text)


@pytest.mark.parametrize(("kind", "text"), [(kind, text) for kind in MASKED for text in MASKED[kind]])
def test_what_is_masked(kind, text):
    masked = MASKER.mask_text(re.sub("[«»]", "", text))
    assert shapes(masked) == re.sub("«.*»", f"<{kind}>", text, flags=re.DOTALL)
    assert MASKER.mask_text(masked) == masked


@pytest.mark.parametrize("text", KEPT)
def test_what_stays(text):
    assert MASKER.mask_text(text) == text


@pytest.mark.parametrize(
    "spellings",
    [
        ["13812345678", "+86 138-1234-5678", "１３８１２３４５６７８"],
        ["(415) 555-0132", "+1 415 555 0132"],
        ["4111111111111111", "4111 1111 1111 1111"],
        ["Ann@Example.com", "ann@example.com"],
    ],
)
def test_one_placeholder_for_each_value(spellings):
    assert len({MASKER.mask_text(spelling) for spelling in spellings}) == 1


def test_placeholders_differ_by_value_and_by_store():
    other = Masker(Privacy(), b"another")
    assert len({MASKER.identity("a@x.org"), MASKER.identity("b@x.org"), other.identity("a@x.org")}) == 3


def test_neighbours_are_masked_one_by_one():
    text = "13812345678 13987654321,4111111111111111 5555555555554444 a@x.org;b@x.org"
    assert shapes(MASKER.mask_text(text)) == "<phone> <phone>,<card> <card> <email>;<email>"


def test_json_is_masked_unescaped_and_stays_json():
    inner = json.dumps({"password": "two words"})
    sent = {"phone": 4155550132, "order_id": 13812345678, "note": "手机13812345678\nann@x.org", "body": inner}
    assert json.loads(shapes(MASKER.mask_text(json.dumps(sent)))) == {
        "phone": "<phone>",
        "order_id": 13812345678,
        "note": "手机<phone>\n<email>",
        "body": '{"password": "<secret>"}',
    }


def test_every_part_of_a_call_is_masked():
    mail = "ann@example.com"
    parts = (Text(mail), ToolCall("send", json.dumps({"to": mail})), ToolResult(mail))
    attributes = {"customer": mail, "db.password": "swordfish", "gen_ai.usage.input_tokens": "12345678"}
    said = (Message("user", parts),)
    content = Content(said, said, (Evidence(mail, mail),), (mail,), mail, attributes=attributes)
    masked = MASKER.mask(call_of(content=content, user=mail, session=mail, endpoint=f"GET:/users/{mail}"))
    assert mail not in repr(masked) and "swordfish" not in repr(masked)
    assert masked.content.attributes["gen_ai.usage.input_tokens"] == "12345678"
    assert masked.subject.user == MASKER.identity(mail) == masked.content.expected
    assert MASKER.mask(masked) == masked


def test_own_patterns_kinds_and_tags(config_of):
    config = config_of(r"""
        privacy:
          mask: {email-addresses: off}
          patterns: {staff: 'EMP-\d{4}', patient: '病历号(?P<value>\d+)', anything: 'z*'}
          user-tags: customer.no
          session-tags: [chat.id, visit]
    """)
    masker = Masker(config.privacy, b"secret")
    text = "你好EMP-0042 a@x.org 病历号77，13812345678 EMP-0043"
    assert shapes(masker.mask_text(text)) == "你好<staff> a@x.org 病历号<patient>，<phone> <staff>"
    subject = masker.mask(call_of(user="u", attributes={"customer.no": "EMP-0042", "visit": "v1"})).subject
    assert (subject.user, subject.session) == (masker.identity("EMP-0042"), "v1")


PIECES = [re.sub("[«»]", "", text) for texts in MASKED.values() for text in texts]
TEXTS = st.lists(st.sampled_from([*PIECES, *'"\\\n {}[]:,']) | st.text(max_size=4), max_size=5).map("".join)
VALUES = st.recursive(
    TEXTS | st.sampled_from([13812345678, -4111111111111111, 1.5e30, None]),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(TEXTS | st.just("token"), inner, max_size=3),
    max_leaves=5,
)


@settings(derandomize=True, max_examples=150, deadline=None, database=None)
@given(VALUES, st.booleans())
def test_any_json_stays_json(value, escaped):
    assert len(json.loads(MASKER.mask_text(json.dumps([value], ensure_ascii=escaped)))) == 1


def test_names_of_tools_and_attributes_are_masked_too():
    parts = (ToolCall("mail ann@example.com", "{}"), ToolResult("sent", "mail ann@example.com"))
    content = Content((Message("assistant", parts),), attributes={"votes.ann@example.com": "1"})
    assert "ann@" not in str(MASKER.mask_content(content))
