"""HAProxy's rules for each request to one site. They run without a word to Python.

A valid pass is tracked as sc0. Every rule costs each request, so pass holders leave early.
"""

import re
import textwrap
from collections.abc import Callable, Iterable, Iterator
from enum import StrEnum, auto
from urllib.parse import quote

from levee.gate import methods, pages, tokens
from levee.gate.events import CLERK_HEADER, Event
from levee.gate.holders import VOUCH_SECONDS
from levee.gate.site import PROBE_HEADER, Protocol, Site

Share = Callable[[bytes], str]
"""Makes a file that HAProxy can read, and returns its path."""

RATE_SECONDS = 10
HASTE_SECONDS, _HASTY_PAGES = 2, 4
"""A pass that asks for more pages in that time is hasty."""
REPORT = "%[var(txn.event)] %b %ci %[var(txn.client)]"
# Crawlers and certificate authorities need these, but bots must not have a way in by default.
_USUAL_PATHS = ("/robots.txt", "/.well-known/acme-challenge")
_USUAL_PER_SECOND = 10
_PROXY_HOPS = 4
_VOUCH_EVERY_SECONDS = 120
_VOUCHES = 8 + VOUCH_SECONDS // _VOUCH_EVERY_SECONDS
"""A pass keeps so many addresses from being banned, and a shared one no more."""
# The longer the narrow lane's queue, the fewer pages too many get a refusal: here from 6.
NARROW_QUEUE, _NARROW_EXCESS = 100, 6
_RECKLESS_PAGES = 2 * _HASTY_PAGES
"""These stay refused once the lane has drained, or they would keep the server busy for ever."""
_START_REQUESTS, _START_SECONDS = 20, 10
# Behind so many, a request of so many in RATE_SECONDS would only hold a connection in vain.
_LONG_QUEUE, _HOPELESS_RANK = 1000, 90
_LIMITED = "holder guarded !exempt_client"
_LONGEST_DESTINATION = 2000
_ANSWER_SECONDS = 10
_BODY_SECONDS = 60
_LONGEST_ANSWER = 14_000
"""Just short of a full buffer, at which HAProxy stops waiting for the rest."""
_PATTERN_LINE = 4000
# A server may resolve these to a path that is not exempt.
_SIDE_STEPS = r"(\.|%2e){2}|%2f|%5c|%25|%00|\x5c"
# Stand-ins for what HAProxy fills in.
_CHALLENGE, _DESTINATION = "\0challenge\0", "\0destination\0"


class Variable(StrEnum):
    """What the controller tells the rules of each site."""

    UNTIL = auto()
    """The time until which its visitors are challenged."""
    STRAINED = auto()
    """1 while its server has been short of capacity lately."""
    JAMMED = auto()
    """1 while its narrow lane has been full lately."""
    LENIENT = auto()
    """1 while clients that cannot answer a challenge get the capacity that is left."""

    def of(self, number: int) -> str:
        return f"proc.{self}{number}"


def pass_table(number: int) -> str:
    return f"passes{number}"


def origins(site: Site, *, narrow: bool) -> dict[Protocol, str]:
    """The names under which HAProxy knows the site's server, in one lane."""
    protocols: list[Protocol] = ["tls", "http"] if site.pem else ["http"]
    return {each: f"narrow_{each}" if narrow else each for each in protocols}


def path_pattern(pattern: str) -> str:
    """A path and all below it. `*` stands for any text within one segment."""
    spelt = quote(pattern.rstrip("/"), safe="/%*:@!$&'()+,;=")
    escaped = re.sub(r"[^\w/*]", lambda found: f"\\x{ord(found[0]):02x}", spelt)
    return "^" + re.sub(r"\*+", "[^/]*", escaped) + "(?:/|$)"


def path_patterns(paths: Iterable[str]) -> list[str]:
    """HAProxy tries one line after another, so each line holds as many as it safely can."""
    lines = textwrap.wrap(" ".join(map(path_pattern, paths)), _PATTERN_LINE, break_long_words=False)
    return [line.replace(" ", "|") for line in lines]


def listed(items: Iterable[object], share: Share) -> str:
    return "-f " + share("".join(f"{item}\n" for item in items).encode())


class Rules:
    def __init__(self, number: int, site: Site, share: Share) -> None:
        self._number = number
        self._site = site
        self._gate = site.gate
        self._share = share
        self._method = methods.make(site)
        self._forwarded = bool(site.gate.proxies or site.gate.auth_request)
        self._client = "var(txn.client)" if self._forwarded else "src"
        self._network = f"{self._client},ipmask(32,64)"

    def for_steered(self) -> Iterator[str]:
        """For a backend whose servers are `clerk` and the site's own."""
        yield from self._conditions("ssl_fc")
        yield from self._scrub()
        yield from self._find_client("src")
        yield from self._find_pass()
        yield from self._vouch()
        # After that upgrade, one request would have opened the way for any number.
        yield "http-request del-header upgrade if { req.hdr(upgrade) -m beg -i h2 }"
        if self._method.scheme:
            yield "http-request del-header authorization if holder answering"
        # A body that drips takes no place at the server until it is whole, or fills a buffer.
        yield "acl announces_body req.hdr_val(content-length) gt 0"
        yield f"http-request wait-for-body time {_BODY_SECONDS}s if !whole announces_body holder"
        yield f"acl strained var({Variable.STRAINED.of(self._number)}) -m int 1"
        yield "acl crowded queue gt 0"
        yield "http-request allow if holder guarded !own_path !greedy !strained !crowded"
        yield from self._tell_pages()
        yield from self._ration()
        yield from self._rank_holder()
        yield "http-request allow if holder guarded !own_path"
        # Once all is calm, this takes a lingering connection out of the gate.
        yield "http-request set-var(txn.last) bool(1) if !guarded"
        yield "http-after-response set-header connection close if { var(txn.last) -m found }"
        yield from self._rank_stranger("own_path || answering || exempt_path")
        yield from self._shed("exempt_path")
        yield from self._excuse("allow", "!own_path")
        if self._site.service.admission:
            yield from self._spare()
        yield from self._challenge()
        for narrow in (True, False):
            for protocol, name in origins(self._site, narrow=narrow).items():
                if conditions := ["narrow"] * narrow + ["{ ssl_fc }"] * (protocol == "tls"):
                    yield f"use-server {name} if {' '.join(conditions)}"

    def for_auth_request(self) -> Iterator[str]:
        """nginx asks for a verdict, and then, if that was a refusal, for the page."""
        admit, refuse = "return status 204", "return status 403 hdr x-levee-verdict"
        yield from self._conditions("req.hdr(x-forwarded-proto) -m str https")
        yield "acl verdict req.hdr(x-levee-wants) -m str verdict"
        yield f"acl probe req.hdr({PROBE_HEADER}) -m str -- {self._site.probe_secret}"
        yield "http-request return status 400 unless { req.hdr_ip(x-real-ip) -m found }"
        yield from self._find_client("req.hdr_ip(x-real-ip)")
        yield from self._find_pass("verdict guarded")
        yield from self._vouch()
        yield f"http-request {refuse} limited if greedy {_LIMITED}"
        yield f"http-request {admit} if holder || verdict probe"
        yield from self._excuse(admit, "verdict")
        yield f"http-request {refuse} challenge if verdict"
        yield from self._tell_pages()
        yield from self._rank_stranger("own_path || answering")
        yield from self._challenge()

    def _conditions(self, secure: str) -> Iterator[str]:
        gate = self._gate
        yield f"acl secure {secure}"
        yield f"acl guarded date,sub({Variable.UNTIL.of(self._number)}) lt 0"
        yield f"acl own_path path_beg {pages.PREFIX}"
        for name, paths in (("exempt_path", gate.exempt_paths), ("usual_path", _USUAL_PATHS)):
            yield f"acl {name} path_reg {listed(path_patterns(paths), self._share)}"
        yield f"acl side_step path_reg -i '{_SIDE_STEPS}'"
        yield f"acl exempt_client {self._client} -m ip {listed(gate.exempt_addresses, self._share)}"
        yield "acl reads method GET HEAD"
        yield "acl whole internal.htx.has_eom -m bool"
        yield f"acl holder sc0_http_req_cnt,mul(txn.cost) le {gate.pass_requests}"
        yield f"acl greedy sc0_trackers gt {gate.pass_outstanding}"
        yield f"acl greedy sc0_http_req_rate gt {gate.pass_rate * RATE_SECONDS}"
        if scheme := self._method.scheme:
            ours = rf'^{scheme}\s.*{self._method.challenge_field}="\d+\.\w+\.[\w-]+"'
            yield f"acl answering req.fhdr(authorization) -m reg -i '{ours}'"
        else:
            yield "acl answering always_false"

    def _scrub(self) -> Iterator[str]:
        """What HAProxy 2.6's parser lets through."""
        # A server might take a header to end at a NUL.
        yield r"http-request deny deny_status 400 if { req.hdrs -m reg '\x00' }"
        # It drops a Content-Length beside chunks, but still expects those bytes after the last.
        yield "acl has_body req.body_size gt 0"
        yield "acl chunked req.hdr_cnt(transfer-encoding) gt 0"
        yield "acl measured req.body_len,set-var(txn.length) -m found"
        yield "acl expects_more req.body_size,sub(txn.length) gt 0"
        yield "http-request deny deny_status 400 if has_body chunked whole measured expects_more"

    def _find_client(self, peer: str) -> Iterator[str]:
        if self._forwarded:
            yield f"http-request set-var(txn.client) {peer}"
        if self._gate.proxies:
            yield f"acl proxied var(txn.client) -m ip {listed(self._gate.proxies, self._share)}"
            yield "acl secure var(txn.proto) -m str https"
            yield "http-request set-var(txn.proto) req.hdr(x-forwarded-proto,-1) if proxied"
            # From the right, since a client can write anything to the left of its own address.
            # An entry that is no address ends the search.
            reached = "proxied"
            for hop in range(1, _PROXY_HOPS + 1):
                address = f"req.hdr_ip(x-forwarded-for,-{hop})"
                yield f"http-request set-var(txn.client) {address} if {reached}"
                reached += f" {{ {address} -m found }}"

    def _find_pass(self, condition: str = "") -> Iterator[str]:
        site, gate, table = self._site, self._gate, pass_table(self._number)
        yield "http-request set-log-level silent"
        yield f"http-request set-var(txn.pass) req.cook({site.cookie(secure=False)})"
        if gate.certificate or self._forwarded:
            yield f"http-request set-var(txn.pass) req.cook({site.cookie(secure=True)})"
        bound = ""
        if gate.bind_address:
            yield f"http-request set-var(txn.network) {self._network}"
            bound = ",concat(@,txn.network)"
        # A pass starts with its expiry, and times of equal length sort as text.
        yield "acl fresh date,strcmp(txn.pass) lt 0"
        yield f"acl checked_before var(txn.pass),in_table({table})"
        yield "acl has_seal var(txn.pass),field(3,.,0),set-var(txn.seal) -m found"
        seal = f"var(txn.pass),field(1,.,2){bound},{site.passes.converter}"
        yield f"acl sealed {seal},secure_memcmp(txn.seal)"
        proofs = ["has_seal sealed"] if bound else ["checked_before", "has_seal sealed"]
        valid = " || ".join(f"{condition} fresh {proof}" for proof in proofs)
        yield f"http-request track-sc0 var(txn.pass) table {table} if {valid}"
        yield "http-request set-var(txn.cost) var(txn.pass),field(2,._)"

    def _vouch(self) -> Iterator[str]:
        mark = f"{self._client},crc32,xor(txn.epoch)"
        yield f"acl timed date,div({_VOUCH_EVERY_SECONDS}),set-var(txn.epoch) -m found"
        yield "acl marked sc0_get_gpt0,set-var(txn.mark) -m found"
        yield f"acl changed {mark},xor(txn.mark) gt 0"
        yield f"acl vouches sc0_inc_gpc0 le {_VOUCHES}"
        yield f"http-request {_event(Event.HOLDER)} if marked timed changed vouches"
        yield "acl news var(txn.event) -m found"
        yield f"http-request sc-set-gpt0(0) {mark} if news"
        yield "http-request set-log-level info if news"

    def _tell_pages(self) -> Iterator[str]:
        yield "acl part req.hdr(sec-fetch-mode) -m str no-cors cors"
        yield "acl part req.fhdr(accept) -m beg image/ text/css"
        yield "acl part req.hdr_cnt(referer) gt 0"
        yield "acl part path_end .js .mjs .woff2"
        yield "acl navigates req.fhdr(accept) -m beg text/html"
        yield "http-request set-var(txn.page) bool(1) if !part || navigates"
        yield "acl page var(txn.page) -m found"

    def _ration(self) -> Iterator[str]:
        """Hasty passes, and those that were only waited for, take the narrow lane.

        When that is full, the hastiest are refused their pages, and the clerk hears of it.
        """
        excess = f"sc0_gpc1_rate,mul(txn.cost),sub({_HASTY_PAGES})"
        yield "http-request sc-inc-gpc1(0) if page !exempt_path"
        yield f"acl hasty {excess} gt 0"
        yield f"acl unearned var(txn.cost) -m int {tokens.UNEARNED_COST}"
        yield f"http-request set-var(txn.narrow) bool(1) if hasty {_LIMITED} || unearned {_LIMITED}"
        yield "acl narrow var(txn.narrow) -m found"
        for name in origins(self._site, narrow=True).values():
            yield f"acl jammed srv_queue({name}),set-var(txn.queue) -m int gt {NARROW_QUEUE}"
        yield f"acl hastiest {excess},mul(txn.queue) gt {_NARROW_EXCESS * NARROW_QUEUE}"
        yield f"acl was_jammed var({Variable.JAMMED.of(self._number)}) -m int 1"
        yield f"acl reckless sc0_gpc1_rate ge {_RECKLESS_PAGES}"
        refused = f"greedy {_LIMITED} || narrow page jammed hastiest"
        refused += " || narrow page was_jammed reckless"
        yield f"http-request set-var(txn.refused) bool(1) if {refused}"
        yield "acl refused var(txn.refused) -m found"
        for action in (_event(Event.OVERUSE), "set-log-level info"):
            yield f"http-request {action} if refused page hasty"
        yield f"http-request {self._reply(pages.TOO_MANY)} if refused"

    def _rank_holder(self) -> Iterator[str]:
        """Where requests wait for the server, the pass with the lowest mean rate goes first.

        A new pass starts at a modest rate and not at none, or bots would lead with new passes.
        """
        yield "acl has_age var(txn.pass),field(1,.),set-var(txn.expiry) -m found"
        age = f"date({round(self._gate.pass_lasts) + _START_SECONDS}),sub(txn.expiry)"
        yield f"http-request set-var(txn.age) {age} if crowded has_age"
        used = f"sc0_http_req_cnt,add({_START_REQUESTS}),mul(txn.cost)"
        yield f"http-request set-priority-class {used},mul({RATE_SECONDS}),div(txn.age) if crowded"
        yield from self._shed("holder")

    def _shed(self, condition: str) -> Iterator[str]:
        hopeless = f"{{ queue gt {_LONG_QUEUE} }} {{ prio_class gt {_HOPELESS_RANK} }}"
        yield f"http-request {self._reply(pages.TOO_MANY)} if {hopeless} {condition} !exempt_client"

    def _excuse(self, action: str, condition: str) -> Iterator[str]:
        for reason in ("!guarded", "exempt_client", "exempt_path !side_step"):
            yield f"http-request {action} if {reason} {condition}"
        usual = f"usual_path !side_step whole {condition}"
        yield f"http-request track-sc1 int({self._number}) table usual if {usual}"
        few = f"{{ sc1_http_req_rate le {_USUAL_PER_SECOND * RATE_SECONDS} }}"
        yield f"http-request {action} if {usual} {few}"

    def _spare(self) -> Iterator[str]:
        """Those who cannot answer get in while nobody has to wait, as admission would let them."""
        yield f"acl lenient var({Variable.LENIENT.of(self._number)}) -m int 1"
        unable = "lenient !crowded !own_path !answering !usual_path"
        for reason in ("!navigates", "!reads"):
            yield f"http-request set-var(txn.unable) bool(1) if {unable} {reason}"
        yield "acl unable var(txn.unable) -m found"
        yield from self._rank_stranger("unable")
        yield f"acl modest sc1_gpc0_rate lt {_HASTY_PAGES}"
        yield f"http-request wait-for-body time {_ANSWER_SECONDS}s if unable modest !whole"
        yield "acl counted sc1_inc_gpc0 -m found"
        yield "http-request allow if unable modest whole counted"

    def _rank_stranger(self, condition: str) -> Iterator[str]:
        yield f"http-request track-sc1 {self._network} table strangers if {condition}"
        rank = f"sc1_http_req_rate,add({_START_REQUESTS})"
        yield f"http-request set-priority-class {rank} if {{ sc1_tracked }}"

    def _challenge(self) -> Iterator[str]:
        yield "http-request set-log-level info"
        yield f"acl for_clerk var(txn.event) -m str {Event.ATTEMPT}"
        yield f"http-request set-var(txn.event) str({Event.PAGE})"
        yield f"http-request set-var(txn.event) str({Event.PART}) if !page"
        yield f"http-request set-var(txn.event) str({Event.ATTEMPT}) if own_path || answering"
        # A request that is still arriving would hold one of the clerk's few places.
        yield f"http-request wait-for-body time {_ANSWER_SECONDS}s if for_clerk"
        yield "http-request set-var(txn.size) req.hdrs,length if for_clerk"
        yield "http-request set-var(txn.size) url,length,add(txn.size) if for_clerk"
        too_long = f"{{ req.body_len,add(txn.size) gt {_LONGEST_ANSWER} }}"
        yield f"http-request {self._reply(pages.NOT_SENT)} if for_clerk {too_long}"
        yield "http-request set-var(txn.secure) bool(1) if for_clerk secure"
        client = f"{self._number} %[var(txn.secure,0)] %[{self._network}]"
        yield f"http-request set-header {CLERK_HEADER} '{client}' if for_clerk"
        yield "http-request allow if for_clerk"
        if not self._method.scheme:  # A client that is asked for credentials repeats any request.
            yield f"http-request {self._reply(pages.NOT_SENT)} if !reads"
            part = f"{{ var(txn.event) -m str {Event.PART} }}"
            yield f"http-request {self._reply(pages.PART_OF_PAGE)} if {part}"
        text = f"%[date({tokens.CHALLENGE_SECONDS})].%[rand]_%rt"
        yield f"http-request set-var-fmt(txn.text) {text}"
        seal = f"%[var(txn.text),{self._site.challenges.converter}]"
        yield f"http-request set-var-fmt(txn.challenge) %[var(txn.text)].{seal}"
        short = f"{{ pathq,length le {_LONGEST_DESTINATION} }}"
        yield f"http-request set-var(txn.to) pathq,ub64enc if {short}"
        yield f"http-request {self._reply(self._method.ask(_CHALLENGE, _DESTINATION), filled=True)}"
        yield "use-server clerk if for_clerk"

    def _reply(self, reply: pages.Reply, *, filled: bool = False) -> str:
        def form(text: str) -> str:
            text = text.replace("%", "%%").replace(_DESTINATION, "%[var(txn.to)]")
            return text.replace(_CHALLENGE, "%[var(txn.challenge)]")

        kind, body = ("lf-file", form(reply.body)) if filled else ("file", reply.body)
        headers = " ".join(f"hdr {name} {_quoted(form(value))}" for name, value in reply.headers)
        return (
            f"return status {reply.status} content-type {_quoted(reply.content_type)} "
            f"{kind} {self._share(body.encode())} {headers}"
        )


def _event(event: Event) -> str:
    """Only for a valid pass, whose name is then no visitor's text."""
    return f"set-var-fmt(txn.event) {event}%[var(txn.pass),{tokens.NAME_CONVERTER}]"


def _quoted(text: str) -> str:
    return '"' + re.sub(r'[\\"$]', r"\\\g<0>", text) + '"'
