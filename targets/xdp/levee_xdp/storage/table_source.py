"""The C that looks a key up in a table.

The common cases are inline and call no helper. Loops live in global functions, which the verifier
checks once each instead of once for every path that reaches them.
"""

from levee_xdp.storage import table_shape as layout
from levee_xdp.storage.region import WORD_MASK, c_parameters, word_count, word_sizes
from levee_xdp.storage.table_shape import Band, TableShape

_REGISTER_ARGUMENTS = 5


def table_source(shape: TableShape) -> str:
    return _TableSource(shape).text()


class _TableSource:
    def __init__(self, shape: TableShape) -> None:
        self._shape = shape
        self._n = shape.number
        self._memory = shape.region.symbol
        self._last = shape.last_entry_at
        self._words = [f"w{i}" for i in range(shape.key_words)]
        self._key = ", ".join(self._words)
        self._parameters = c_parameters(self._words)

    def text(self) -> str:
        shape = self._shape
        parts = [shape.region.c_source(), self._entry_type()]
        if not shape.is_direct:
            parts.append(self._exact_match())
        if shape.bands:
            parts.append(self._prefix_match())
        if shape.counts:
            parts.append(self._hit_counter())
        return "".join([*parts, self._lookup()])

    def _hit_counter(self) -> str:
        return f"""
INLINE void count_hit_{self._n}(u64 at) {{
    u8 *entry = {self._memory} + 8 * AT_MOST(at >> 3, {self._last // 8});
    __sync_fetch_and_add((u64 *)(entry + {self._shape.packets_at}), 1);
}}
"""

    def _entry_type(self) -> str:
        shape = self._shape
        actions = ""
        for i, action in enumerate(shape.actions):
            members = "".join(
                f" u{8 * size} p{j}_{w};"
                for j, width in enumerate(action.widths)
                for w, size in enumerate(word_sizes(width))
            )
            actions += f"        struct {{{members} }} a{i};\n"
        return f"""
struct entry_{self._n} {{
    u64 key[{shape.key_words}];
    u32 next;
    u16 action;
    u8 hit, seen;
    union {{
{actions}    }} data;
}};

// Bounded again, since Linux 6.1 forgets the bound of a value that was spilled before its check.
// Otherwise the kernel removes this one.
INLINE struct entry_{self._n} *entry_at_{self._n}(u64 at) {{
    return (void *)({self._memory} + AT_MOST(at, {self._last}));
}}
"""

    def _global_function(self, name: str, body: str) -> str:
        """Defines `name` over the key's words; a key too wide for registers goes by the stack."""
        if len(self._words) <= _REGISTER_ARGUMENTS:
            return f"\nSEPARATE u32 {name}({self._parameters}) {{{body}}}\n"
        unpacked = ", ".join(f"{word} = key->{word}" for word in self._words)
        return f"""
struct {name}_key {{ u64 {self._key}; }};
SEPARATE u32 {name}_wide(const struct {name}_key *key) {{
    if (!key)
        return {layout.EMPTY};
    u64 {unpacked};{body}}}
#define {name}(...) {name}_wide(&(struct {name}_key){{__VA_ARGS__}})
"""

    def _exact_match(self) -> str:
        shape, n = self._shape, self._n
        terms = " + ".join(
            f"{word} * AT(u64, {self._memory}, {layout.SECRETS_AT + 8 * i})"
            for i, word in enumerate(self._words)
        )
        same = " && ".join(f"entry->key[{i}] == {word}" for i, word in enumerate(self._words))
        unused = f"!AT(u8, {self._memory} + {shape.summary_at}, bucket >> {layout.LINE_BITS})"
        summary = f"\n    if (LIKELY({unused}))\n        return {layout.EMPTY};"
        walk = f"""
    u64 at = head_{n}({self._key});
    NO_UNROLL for (int i = 0; i < {layout.LONGEST_CHAIN}; i++) {{
        if (at > {self._last} || holds_{n}(at, {self._key}))
            return at;
        at = link_at((const u8 *)&entry_at_{n}(at)->next);
    }}
    return {layout.EMPTY};
"""
        return f"""
INLINE u64 head_{n}({self._parameters}) {{
    u64 sum = {terms};
    u64 bucket = (sum ^ sum >> 32) * {layout.MIXER:#x}ULL >> {64 - shape.head_bits};\
{summary if shape.summary_size else ""}
    return link_at({self._memory} + {shape.heads_at} + 4 * bucket);
}}

INLINE int holds_{n}(u64 at, {self._parameters}) {{
    const struct entry_{n} *entry = entry_at_{n}(at);
    return {same};
}}
{self._global_function(f"walk_{n}", walk)}
INLINE u64 exact_{n}({self._parameters}) {{
    u64 at = head_{n}({self._key});
    if (at > {self._last} || LIKELY(holds_{n}(at, {self._key})))
        return at;
    return opaque(walk_{n}({self._key}));
}}
"""

    def _prefix_match(self) -> str:
        """Hints say which lengths may match; each of those costs one exact match."""
        shape, n = self._shape, self._n
        masked = ", ".join(f"{word} & mask[{i}]" for i, word in enumerate(self._words))
        bands = shape.bands[::-1]
        search = "".join(self._search_band(band) for band in bands)
        search = f"\n    u64 hint, at;{search}\n    return {layout.EMPTY};\n"
        return f"""
INLINE u64 masked_{n}(u64 slot, {self._parameters}) {{
    slot = opaque(slot) % 256;
    const u64 *mask = (void *)({self._memory} + {shape.masks_at} + slot * {shape.key_size});
    return exact_{n}({masked});
}}

INLINE u64 longest_hinted_{n}(u64 band, u64 hint, {self._parameters}) {{
    u64 slot = band * 64 + (opaque(hint & -hint) * {layout.DE_BRUIJN:#x}ULL >> 58);
    return masked_{n}(slot, {self._key});
}}
{self._global_function(f"search_{n}", search)}
// Most entries have the longest length in use, and trying that first waits for no hint.
INLINE u64 prefix_{n}({self._parameters}) {{{self._filter()}
    u64 at = masked_{n}(link_at({self._memory} + {layout.LONGEST_AT}), {self._key});
    if (LIKELY(at <= {self._last}))
        return at;{"" if shape.filter_bits else self._unhinted()}
    return opaque(search_{n}({self._key}));
}}
"""

    def _search_band(self, band: Band) -> str:
        return f"""
    hint = {self._hint(band)};
    NO_UNROLL for (int i = 0; hint && i <= {band.longest - band.shortest}; i++) {{
        at = longest_hinted_{self._n}({band.index}, hint, {self._key});
        if (at <= {self._last})
            return at;
        hint = opaque(hint & (hint - 1));
    }}"""

    def _filter(self) -> str:
        """A large table mostly misses, which its bit filters can tell from the cache."""
        shape = self._shape
        if not shape.filter_bits:
            return ""
        tests = []
        for band in shape.bands:
            start = f"{self._memory} + {shape.filters_at + band.index * shape.filter_size}"
            bit = self._cell(band, shape.filter_bits)
            second = self._cell(band, shape.filter_bits + layout.FINER_BITS)
            tests.append(self._if_in_use(band, f"bits_at({start}, {bit}, {second})"))
        return f"""
    if (!AT(u32, {self._memory}, {layout.BANDS_AT}) || LIKELY(!({" || ".join(tests)})))
        return {layout.EMPTY};"""

    def _unhinted(self) -> str:
        """A small table's hints stay in the cache, so they can spare a miss the search."""
        return f"""
    if (!({" || ".join(map(self._hint, self._shape.bands))}))
        return {layout.EMPTY};"""

    def _hint(self, band: Band) -> str:
        shape = self._shape
        start = shape.hints_at + band.index * shape.hints_size
        cell = self._cell(band, shape.hint_bits)
        return self._if_in_use(band, f"AT(u64, {self._memory} + {start}, 8 * {cell})")

    def _if_in_use(self, band: Band, value: str) -> str:
        if len(self._shape.bands) == 1:
            return value
        return f"(AT(u32, {self._memory}, {layout.BANDS_AT}) & {1 << band.index} ? {value} : 0)"

    def _cell(self, band: Band, bits: int) -> str:
        width = self._shape.prefix_width
        if width <= 64:
            leading = f"(w0 << {64 - width})"
        else:
            leading = "w1" if width == 128 else f"(w1 << {128 - width} | w0 >> {width - 64})"
        if band.anchor:
            secret = f"AT(u64, {self._memory}, {layout.SECRETS_AT})"
            leading = f"({leading} >> {64 - band.anchor}) * {secret}"
        return f"({leading} >> {64 - bits})"

    def _packed_words(self) -> tuple[list[str], list[str]]:
        """The lookup's arguments, and each word of the key in terms of them."""
        shape = self._shape
        arguments: list[str] = []
        # The length is all ones here: the mask of each probe cuts it down to that probe's length.
        length = (1 << shape.key_bits) - (1 << shape.length_shift)
        terms = [[f"{length >> 64 * i & WORD_MASK:#x}ULL"] for i in range(shape.key_words)]
        for field, start in zip(shape.fields, shape.shifts, strict=True):
            for w in range(word_count(field.width)):
                name = f"k{len(arguments)}"
                arguments.append(name)
                word, shift = divmod(start + 64 * w, 64)
                terms[word].append(f"{name} << {shift}")
                if shift + min(64, field.width - 64 * w) > 64:
                    terms[word + 1].append(f"{name} >> {64 - shift}")
        return arguments, [" | ".join(word) for word in terms]

    def _lookup(self) -> str:
        """`match` gives null for a miss, and `table` the default entry."""
        shape, n = self._shape, self._n
        arguments, packed = self._packed_words()
        body = "".join(f"\n    u64 w{i} = {value};" for i, value in enumerate(packed))
        if shape.fields:
            if shape.is_direct:
                bucket = f"(opaque(w0) & {(1 << shape.head_bits) - 1})"
                found = f"link_at({self._memory} + {shape.heads_at} + 4 * {bucket})"
            else:
                found = f"{'prefix' if shape.bands else 'exact'}_{n}({self._key})"
            # Storing only when unset keeps the cache line shared between cores.
            mark = "\n        if (!entry->seen)\n            entry->seen = 1;" * shape.ages
            body += f"""
    u64 at = {found};
    if (at <= {self._last}) {{
        struct entry_{n} *entry = entry_at_{n}(at);{mark}
        __builtin_assume(entry && entry->hit == 1);
        return entry;
    }}"""
        default = f"link_at({self._memory} + {layout.DEFAULT_AT}) & {shape.defaults_end - 1}"
        return f"""
INLINE const struct entry_{n} *match_{n}({c_parameters(arguments)}) {{{body}
    return 0;
}}

INLINE const struct entry_{n} *table_{n}({c_parameters(arguments)}) {{
    const struct entry_{n} *entry = match_{n}({", ".join(arguments)});
    if (entry)
        return entry;
    entry = (void *)({self._memory} + ({default}));
    __builtin_assume(entry->hit == 0);
    return entry;
}}
"""
