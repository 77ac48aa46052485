"""What a job is told of the others in its group, and where it finds them."""

from collections.abc import Sequence
from typing import NamedTuple, Self

from gpumarket.records.bounds import FIRST_LINK_PORT, MAX_NODES, MAX_PORTS
from gpumarket.records.fields import Fields
from gpumarket.records.keys import read_key
from gpumarket.records.record import read_id

PACKET_PROTOCOL = "/gpumarket/packets/1.0.0"
MAX_ADDRS = 4  # Of each member.
# Every group has the same addresses, since no job can see two networks.
INTERFACE, SUBNET, NETMASK = "group0", "10.77.0.0/24", "255.255.255.0"


def address_of(rank: int) -> str:
    return f"10.77.0.{rank + 1}"


def addrs_to_pass_on(addrs: Sequence[str]) -> tuple[str, ...]:
    """The first and last of an ask's. A relay's come last, and may be the only ones that work."""
    return tuple(dict.fromkeys([*addrs[: MAX_ADDRS // 2], *addrs[-MAX_ADDRS // 2 :]]))


class Member(NamedTuple):
    seller: str
    lease: str
    job: int
    addrs: tuple[str, ...]

    def is_same(self, other: Self) -> bool:
        """Wherever its seller is now dialled."""
        return (self.seller, self.lease, self.job) == (other.seller, other.lease, other.job)


class Group(NamedTuple):
    rank: int
    members: tuple[Member, ...]  # By rank.
    ports: tuple[int, ...]
    has_network: bool = False  # Only if all of its sellers have the term `network`.
    version: int = 0  # It rises whenever a member is replaced.

    @classmethod
    def read(cls, fields: Fields) -> Self:
        members = tuple(
            Member(
                each.parsed("seller", read_key),
                each.parsed("lease", read_id),
                each.integer("job"),
                each.texts("addrs", MAX_ADDRS, 512),
            )
            for each in map(Fields, fields.items("members", MAX_NODES))
        )
        rank, version = fields.integer("rank", 0, len(members) - 1), fields.maybe("version", fields.integer)
        return cls(rank, members, _read_ports(fields), fields.flag("network"), version or 0)

    def to_json(self) -> dict[str, object]:
        members = [member._asdict() | {"addrs": list(member.addrs)} for member in self.members]
        added = {"network": self.has_network, "version": self.version}
        told = {"rank": self.rank, "members": members, "ports": list(self.ports)}
        return told | {name: value for name, value in added.items() if value}

    def can_become(self, new: Self) -> bool:
        """A running job cannot be told another rank, size or port. So only the other members may change."""
        is_alike = (self.rank, len(self.members), self.ports, self.has_network) == (
            new.rank, len(new.members), new.ports, new.has_network,
        )  # fmt: skip
        return is_alike and self.members[self.rank].is_same(new.members[self.rank])

    @property
    def address(self) -> str | None:
        """The job's own, on the group's network."""
        return address_of(self.rank) if self.has_network else None

    @property
    def links(self) -> dict[int, int]:
        """For each port that the job dials, the declared one that it leads to."""
        return dict(enumerate(self.ports, FIRST_LINK_PORT))

    @property
    def hosts(self) -> dict[str, int]:
        """For each of the job's own addresses, the rank to whose declared ports it leads."""
        own = {self.address: self.rank} if self.address else {}
        return {f"127.1.0.{rank + 1}": rank for rank in range(len(self.members))} | own

    @property
    def names(self) -> dict[str, str]:
        """Each rank's host name, with its address."""
        addresses = map(address_of, range(len(self.members))) if self.has_network else self.hosts
        return {f"rank{rank}": address for rank, address in enumerate(addresses)}

    @property
    def env(self) -> dict[str, str]:
        ports = {f"GPUMARKET_PORT_{port}": str(link) for link, port in self.links.items()}
        return {"GPUMARKET_RANK": str(self.rank), "GPUMARKET_NODES": str(len(self.members)), **ports}


def _read_ports(fields: Fields) -> tuple[int, ...]:
    given = fields.items("ports", MAX_PORTS)
    ports = [port for port in given if type(port) is int and 0 < port < FIRST_LINK_PORT]
    if len(ports) < len(given):
        fields.refuse("ports", f"a list of ports from 1 to {FIRST_LINK_PORT - 1}")
    return tuple(dict.fromkeys(ports))
