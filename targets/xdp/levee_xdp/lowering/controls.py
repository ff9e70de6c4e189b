"""Lowers the ingress and egress graphs of tables and conditions."""

from levee_xdp.errors import Unsupported
from levee_xdp.lowering import values
from levee_xdp.lowering.actions import Actions
from levee_xdp.lowering.headers import Json, in_order, symbol
from levee_xdp.lowering.values import Value
from levee_xdp.storage import is_stored


class Control:
    def __init__(self, actions: Actions, name: str) -> None:
        self.actions = actions
        self.scope = actions.scope
        self.name = name
        self.graph = next(each for each in actions.pipeline["pipelines"] if each["name"] == name)
        self.by_id = {action["id"]: action for action in actions.pipeline["actions"]}

    def calls(self) -> list[Json]:
        used = {number for table in self.graph["tables"] for number in table["action_ids"]}
        return [call for number in sorted(used) for call in self.by_id[number]["primitives"]]

    def lower(self) -> list[str]:
        tables = {table["name"]: table for table in self.graph["tables"]}
        conditions = {condition["name"]: condition for condition in self.graph["conditionals"]}
        exits = {name: list(table["next_tables"].values()) for name, table in tables.items()}
        exits |= {name: [c["true_next"], c["false_next"]] for name, c in conditions.items()}

        lines = [self._goto(self.graph["init_table"])]
        for name in in_order({name: [*filter(None, after)] for name, after in exits.items()}):
            lines.append(f"{self.name}_at_{symbol(name)}:;")
            lines += self._table(tables[name]) if name in tables else self._if(conditions[name])
        return [*lines, f"{self.name}_end:;"]

    def _goto(self, node: str | None) -> str:
        return f"goto {self.name}_at_{symbol(node)};" if node else f"goto {self.name}_end;"

    def _if(self, condition: Json) -> list[str]:
        test = self.scope.value(condition["expression"]).scalar
        return [
            f"if ({test}) {self._goto(condition['true_next'])}",
            self._goto(condition["false_next"]),
        ]

    def _table(self, table: Json) -> list[str]:
        if table["type"] != "simple":
            raise Unsupported("action profiles")
        if not is_stored(table):
            default = table["default_entry"]
            action = self.by_id[default["action_id"]]
            arguments = [values.constant(int(each, 16)) for each in default["action_data"]]
            return [*self.actions.body(action, arguments), self._after(table, action, "0")]

        keys = ", ".join(word for key in table["key"] for word in self._key(key))
        number = table["id"]
        lines = [f"{{ const struct entry_{number} *entry = table_{number}({keys});"]
        # A table's first action is its usual one, so the last needs no test.
        for index, action_id in enumerate(table["action_ids"]):
            action = self.by_id[action_id]
            last = index == len(table["action_ids"]) - 1
            lines.append("{" if last else f"if (entry->action == {index}) {{")
            arguments = [
                _argument(index, at, parameter["bitwidth"])
                for at, parameter in enumerate(action["runtime_data"])
            ]
            lines += self.actions.body(action, arguments)
            lines += [self._after(table, action, "entry->hit"), "}"]
        return [*lines, "}"]

    def _key(self, key: Json) -> list[str]:
        header, name = key["target"]
        value = self.scope.value({"type": "field", "value": [header, name]})
        width = 1 if name == "$valid$" else self.scope.field(key["target"]).width
        if key.get("mask"):
            value = values.bitwise("&", value, values.constant(int(key["mask"], 16)))
        return value.words(width)

    def _after(self, table: Json, action: Json, hit: str) -> str:
        ways = table["next_tables"]
        if "__HIT__" in ways or "__MISS__" in ways:
            return (
                f"if ({hit}) {self._goto(ways.get('__HIT__'))} {self._goto(ways.get('__MISS__'))}"
            )
        return self._goto(ways[action["name"]])


def _argument(action: int, parameter: int, width: int) -> Value:
    return Value(width, lambda word: f"(u64)entry->data.a{action}.p{parameter}_{word}")
