"""Finds email addresses, and the numbers that are cards, phones or Chinese resident ids."""

import re
from collections.abc import Callable, Iterator

from skyeval.rules.credentials import Found

# One character for one, so that positions hold: full-width forms, and other spaces and dashes.
_PLAIN = {code: code - 0xFEE0 for code in (*range(0xFF10, 0xFF1A), *map(ord, "＠＋－．（）Ｘｘ"))}
_PLAIN |= dict.fromkeys(map(ord, "\u00a0\u2009\u202f\u3000"), 32) | dict.fromkeys(range(0x2010, 0x2015), 45)
_WIDE = "０-９"
_GAP = " ().\\-－．（）\u00a0\u2009\u202f\u3000\u2010-\u2014"

EMAIL_HINT = "[@＠]|%40"
NUMBER_HINT = f"(?:[0-9{_WIDE}][{_GAP}]{{0,3}}){{7}}"

_AT = re.compile(EMAIL_HINT)
_LETTER = "A-Za-z0-9À-ÖØ-öø-ɏЀ-ӿ"
_LOCAL_BACKWARDS = re.compile(rf"(?:[{_LETTER}_+.-]|(?<=[a-zA-Z])'(?=[oOdD](?![a-zA-Z]))){{1,64}}")
_DOMAIN = re.compile(rf"(?:[{_LETTER}-]{{1,63}}+\.){{1,8}}([a-z]{{2,24}}|[A-Z][A-Za-z]{{1,23}})")
_URL_USER = re.compile(r"://[^\s/@:]*+:[^\s/]*+$")
_FILE_ENDINGS = frozenset({"png", "jpg", "jpeg", "gif", "svg", "webp", "js", "css", "json", "service"})


def email_addresses(text: str) -> Iterator[Found]:
    for at in _AT.finditer(text):
        domain = _DOMAIN.match(text, at.end())
        local = domain and _LOCAL_BACKWARDS.match(text[max(at.start() - 64, 0) : at.start()][::-1])
        if not domain or not local or domain[1].lower() in _FILE_ENDINGS:
            continue
        name = local[0][::-1].lstrip(".-")
        if name[:1] in "nrt" and text.endswith("\\" + name, 0, at.start()):
            name = name[1:]
        in_url = _URL_USER.search(text, max(at.start() - 400, 0), at.start())  # then it is a password
        if name and name != "git" and not in_url:
            yield at.start() - len(name), domain.end(), f"{name}@{domain[0]}".lower()


def _label(words: str) -> re.Pattern[str]:
    between = r"(?:[\s\"'*_:：#＃=.(（-]|number|num|no\b|id\b|is\b|was\b|me\b|us\b|at\b|on\b"
    between += r"|[号號码编是为為]){0,12}+"
    return re.compile(rf"(?:{words}){between}$", re.IGNORECASE | re.ASCII)


_ORDER = _label(
    "order|invoice|tracking|shipment|transaction|ticket|receipt|booking|reference|serial|sku|isbn|imei|timestamp"
    "|订单|訂單|单号|單號|运单|快递|流水|发票|交易|编号|时间戳"
)
_CARD = _label("card|visa|amex|卡")
_RESIDENT = _label("身份证|身份證|证件|resident|identity|id.?card|national.?id")
_PHONE = _label(
    r"phone|mobile|whatsapp|wechat|\b(?:cell|tel|call|fax|reach|text (?:me|us)|my number|[vw]x)"
    "|contact number|[电電][话話]|手[机機]|座机|致电|拨打|联系方式|微信"
)

_RUN = re.compile(f"[0-9{_WIDE}](?:[{_GAP}]{{0,3}}+[0-9{_WIDE}]){{6,}}+")
_EVERYDAY = re.compile(
    r"(?:19|20)\d\d-[01]\d-[0-3]\d(?: \d\d)?|0\.\d+|\d{1,3}\.(?:\d{1,10}|\d{12,})"
)  # quickly passed over
_MARGIN = 40


def _shapes(*shapes: str) -> tuple[re.Pattern[str], ...]:
    return tuple(re.compile(rf"(?<![\d+])(?=({shape})(?!\d))", re.ASCII) for shape in shapes)


_RESIDENT_SHAPES = _shapes(
    r"\d{6}[ -]?\d{4}[ -]?\d\d[ -]?\d\d[ -]?\d{3}[ -]?[\dXx]|(?:\d{4} ){4}\d[\dXx]|\d{15}"
)
_CARD_SHAPES = _shapes(
    r"\d{4}(?:[ -]\d{4}){3}[ -]\d{1,3}|\d{6} \d{13}|\d{13,19}|\d{4}[ -]\d{6}[ -]\d{4,5}",
    r"\d{4}(?:(?: - | {1,2}|[.-])\d{4}){2}(?: - | {1,2}|[.-])\d{3,4}|\d{8} \d{8}",
)
_PHONE_SHAPES = _shapes(
    r"(?<!\+\d\d[ -])(?<!\+\d{3}[ -])"  # after another country's code, the next shape takes it whole
    r"(?:(?:\(?(?:\+|00)?86\)?[ -]?)?1[3-9]\d[ .-]?\d{4}[ .-]?\d{4}|1[3-9]\d\d[ -]\d{3}[ -]\d{4}"
    r"|(?:\+?1[ .-]?)?(?:\([2-9]\d\d\)[ -]?|[2-9]\d\d[ .-])\d{3}[ .-]\d{4})",
    r"\(?\+[1-9](?:[ .-]?\(?\d\)?){7,13}(?<!\))|\+[1-9]\d{7,14}",
    r"(?:\(0\d{1,4}\) ?|0[1-9]\d{0,3}[ -])(?:\d{6,8}|\d{3,4}[ -]\d{3,4})|0[1-9](?:[ .]\d\d){4}",
)
_ANY_PHONE = _shapes(r"(?<!\d[ .)-])(?<!\d\) )\(?\d(?:\)?[ .-]?\d){6,14}")

_ISSUED = re.compile(
    r"4(\d{12}|\d{15}|\d{18})|(5[0-8]|2[2-7])\d{14}|220\d{13,16}|3[47]\d{13}|3[0689]\d{12,14}|(35|6\d)\d{14,17}"
)
_BORN = re.compile(
    r"(1[1-5]|2[1-3]|3[1-7]|4[1-6]|5[0-4]|6[1-5]|71|8[1-3])\d{4}(19|20)\d\d(0[1-9]|1[0-2])[0-3]\d.{4}"
)
_DATE = re.compile(r"(19|20)\d\d[-.]?[01]\d[-.]?[0-3]\d(\D|$)|\d\d?[-.]\d\d?[-.](19|20)\d\d")
_AMOUNT_BEFORE = re.compile(r"(?:[$¥￥€£] ?|\d\.)$")
_LIST_ITEM = re.compile(r"(?:^|\n|[^ -~]) *[1-9]\d?\.$")
_AMOUNT_AFTER = re.compile(r"\.\d| ?[元円€%]")
_WORD_BEFORE = re.compile(r"(?:\\[nrt]|%[0-9A-F]{2})?([A-Za-z0-9]*[A-Za-z][A-Za-z0-9]*[-_]?)?$")
_WORD_AFTER = re.compile(r"(?!(?:x|ext)\.?\d{1,5}\b)[-_]?(\d*[A-Za-z][A-Za-z0-9]*)")


def _luhn(digits: str) -> bool:
    doubled = sum(int("0246813579"[int(digit)]) for digit in digits[-2::-2])
    return (doubled + sum(map(int, digits[::-2]))) % 10 == 0


def _is_surely_a_resident_id(written: str) -> bool:
    if not _BORN.fullmatch(written) or not written[:17].isdigit():
        return False
    weighted = sum(int(digit) * 2 ** (17 - at) for at, digit in enumerate(written[:17]))
    return "10X98765432"[weighted % 11] == written[17].upper()


def _is_resident_id(written: str, digits: str, before: str) -> bool:
    return bool(_BORN.fullmatch(digits) or _RESIDENT.search(before))


def _is_card(written: str, digits: str, before: str) -> bool:
    if _ISSUED.fullmatch(digits) and _luhn(digits):
        return True
    return (len(digits) == 16 or digits.startswith("62") or written == digits) and bool(_CARD.search(before))


def _is_phone(written: str, digits: str, before: str) -> bool:
    return not re.fullmatch(r"\+\d+\.\d\d?", written) if "+" in written else len(digits) >= 10


def _is_named_phone(written: str, digits: str, before: str) -> bool:
    return bool(_PHONE.search(before)) and not _DATE.match(written)


_KINDS: tuple[tuple[str, int, tuple[re.Pattern[str], ...], Callable[[str, str, str], bool]], ...] = (
    ("id", 15, _RESIDENT_SHAPES, _is_resident_id),
    ("card", 13, _CARD_SHAPES, _is_card),
    ("phone", 8, _PHONE_SHAPES, _is_phone),
    ("phone", 7, _ANY_PHONE, _is_named_phone),
)


def _is_something_else(written: str, before: str, after: str) -> bool:
    """An amount, an order number, or part of a code such as ORD-13812345678 or a hex id."""
    listed = len(written) <= 13 and _LIST_ITEM.search(before)
    if _AMOUNT_AFTER.match(after) or (_AMOUNT_BEFORE.search(before[-2:]) and not listed):
        return True
    if "+" in written or "(" in written or not _in_a_code(written, before, after):
        return False
    return not any(label.search(before) for label in (_PHONE, _CARD, _RESIDENT))


def _in_a_code(written: str, before: str, after: str) -> bool:
    if " " not in written and _ORDER.search(before):
        return not _is_surely_a_resident_id(written)
    if re.search(r"\d-$", before[-2:]) and re.match(r"-\d", after):
        return True
    words = (found[1] for found in (_WORD_BEFORE.search(before[-16:]), _WORD_AFTER.match(after)) if found)
    return any(re.search(r"\d|^[a-f]+[-_]?$|^[A-Z]+[-_]?$", word) and word != "ID" for word in words if word)


def numbers(text: str) -> Iterator[tuple[str, Found]]:
    """Each with its kind. Where two kinds claim the same digits, the earlier in _KINDS has them."""
    for run in _RUN.finditer(text):
        if _EVERYDAY.fullmatch(run[0]) and text[run.start() - 1 : run.start()] != "+":
            continue
        offset = max(run.start() - _MARGIN, 0)
        near = text[offset : run.end() + _MARGIN]
        near = near if near.isascii() else near.translate(_PLAIN)
        first, last = max(run.start() - offset - 2, 0), run.end() - offset
        taken = bytearray(len(near))
        unclaimed = len(run[0])
        for kind, fewest, shapes, fits in _KINDS:
            if unclaimed < fewest:
                continue
            for found in (found for shape in shapes for found in shape.finditer(near, first, last + 2)):
                start, end = found.span(1)
                if any(taken[start:end]):
                    continue
                written, before = found[1], near[max(start - _MARGIN, 0) : start]
                digits = re.sub(r"[^\dXx]", "", written).upper()
                if fits(written, digits, before) and not _is_something_else(
                    written, before, near[end : end + 16]
                ):
                    if written.startswith("(") and ")" not in written:
                        start += 1
                    unclaimed -= min(end, last) - max(start, run.start() - offset)
                    taken[start:end] = b"\1" * (end - start)
                    yield (
                        kind,
                        (offset + start, offset + end, _national(digits) if kind == "phone" else digits),
                    )


def _national(digits: str) -> str:
    """+86 138 1234 5678 and 13812345678 are one value, and so are +1 415 555 0132 and (415) 555-0132."""
    digits = re.sub(r"^(00)?86(?=1\d{10}$)", "", digits)
    return digits[-10:] if len(digits) == 11 and digits[0] == "1" else digits
