"""Lowers the ingress and egress graphs of tables and conditions."""

from collections.abc import Callable

from levee_xdp.errors import Unsupported
from levee_xdp.lowering import values
from levee_xdp.lowering.actions import ONE, ZERO, Actions
from levee_xdp.lowering.headers import Json, in_order, symbol
from levee_xdp.lowering.lanes import hints_in
from levee_xdp.lowering.values import Value
from levee_xdp.storage import is_stored


class Control:
    def __init__(self, pipeline: Json, name: str) -> None:
        self.name = name
        self.graph = next(each for each in pipeline["pipelines"] if each["name"] == name)
        self._actions = {action["id"]: action for action in pipeline["actions"]}
        self._tables = {self._label(table["name"]): table for table in self.graph["tables"]}
        self._conditions = {self._label(each["name"]): each for each in self.graph["conditionals"]}
        counters = pipeline.get("counter_arrays", [])
        bound = {each["binding"] for each in counters if each["is_direct"]}
        self._counted = [table["id"] for table in self.graph["tables"] if table["name"] in bound]
        exits = {
            label: list(table["next_tables"].values()) for label, table in self._tables.items()
        }
        exits |= {label: [c["true_next"], c["false_next"]] for label, c in self._conditions.items()}
        self.successors = {label: [*map(self._label, after)] for label, after in exits.items()}
        self._order = [label for label in in_order(self.successors) if label in exits]

    def _label(self, node: str | None) -> str:
        return f"{self.name}_at_{symbol(node)}" if node else f"{self.name}_end"

    def _calls_of(self, table: Json) -> list[Json]:
        return [call for n in table["action_ids"] for call in self._actions[n]["primitives"]]

    def calls(self) -> list[Json]:
        return [call for table in self._tables.values() for call in self._calls_of(table)]

    def hints(self) -> dict[str, set[str]]:
        return {label: hints_in(self._calls_of(table)) for label, table in self._tables.items()}

    def lower(
        self, actions: Actions, before: Callable[[list[Json]], None] = lambda _: None
    ) -> bool:
        """Tells whether the end can be reached. `before` is shown the JSON of each next step."""
        code = actions.code
        code.jump(self._label(self.graph["init_table"]))
        for label in self._order:
            if not code.place(label):
                continue
            condition, table = self._conditions.get(label), self._tables.get(label)
            before([condition] if condition else [table, *self._calls_of(table)] if table else [])
            if condition:
                test = actions.scope.value(condition["expression"])
                code.jump(self._label(condition["true_next"]), test)
                code.jump(self._label(condition["false_next"]))
            else:
                self._table(actions, self._tables[label])
        if not code.place(self._label(None)):
            return False
        # Counted last, so that a packet that starts again in another copy counts once.
        for number in self._counted:
            hit = code.get(f"hit_{number}", 32)
            for _ in code.when(values.is_set(hit)):
                code.effect(f"count_hit_{number}({hit.scalar});")
        return True

    def _table(self, actions: Actions, table: Json) -> None:
        code = actions.code
        if table["type"] != "simple":
            raise Unsupported("action profiles")
        if not is_stored(table):
            self._run_default(actions, table)
            return

        keys = ", ".join(word for key in table["key"] for word in _key(actions, key))
        entry = f"ENTRY({table['id']})"
        hit = values.narrow(f"{entry}->hit", 1)
        if table["default_entry"]["action_entry_const"]:
            code.say(f"entry = match_{table['id']}({keys});")
            for _ in code.when(values.narrow("(u64)!entry", 1)):
                self._run_default(actions, table)
            hit = ONE
        else:
            code.say(f"entry = table_{table['id']}({keys});")
        for index, number in enumerate(table["action_ids"]):
            last = index == len(table["action_ids"]) - 1
            chosen = values.narrow(f"(u64)({entry}->action == {index})", 1)
            for _ in code.when(ONE if last else chosen):
                arguments = [
                    _argument(f"{entry}->data.a{index}.p{at}", parameter["bitwidth"])
                    for at, parameter in enumerate(self._actions[number]["runtime_data"])
                ]
                self._run(actions, table, number, arguments, hit)

    def _run_default(self, actions: Actions, table: Json) -> None:
        default = table["default_entry"]
        arguments = [values.constant(int(each, 16)) for each in default["action_data"]]
        self._run(actions, table, default["action_id"], arguments, ZERO)

    def _run(
        self, actions: Actions, table: Json, number: int, arguments: list[Value], hit: Value
    ) -> None:
        action, ways = self._actions[number], table["next_tables"]
        actions.body(action, arguments)
        code, by_hit = actions.code, "__HIT__" in ways or "__MISS__" in ways
        on_hit, on_miss = (
            self._label(ways.get(way if by_hit else action["name"]))
            for way in ("__HIT__", "__MISS__")
        )
        if table["id"] in self._counted:
            for _ in code.when(hit):
                offset = f"(u64)((const u8 *)entry - table_{table['id']}_memory)"
                code.set(f"hit_{table['id']}", 32, values.narrow(offset, 32))
                code.jump(on_hit)
        elif by_hit:
            code.jump(on_hit, hit)
        code.jump(on_miss)


def _key(actions: Actions, key: Json) -> list[str]:
    value = actions.scope.value({"type": "field", "value": key["target"]})
    if key.get("mask"):
        value = values.bitwise("&", value, values.constant(int(key["mask"], 16)))
    return value.words(actions.scope.width(key["target"]))


def _argument(member: str, width: int) -> Value:
    return Value(width, lambda word: f"(u64){member}_{word}")
