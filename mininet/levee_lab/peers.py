"""Linux's own defences against SYN floods, which Levee is compared with."""

from levee_lab import plan, website
from levee_lab.host import Host
from levee_lab.network import OUTSIDE, Network

# With `timestamp`, recent kernels reject SYNPROXY's ACK to the server and some connections stall.
_SYNPROXY = f"""
table ip proxy {{
    chain untrack {{
        type filter hook prerouting priority raw
        tcp dport {website.PORT} tcp flags syn notrack
    }}
    chain answer {{
        type filter hook input priority filter
        tcp dport {website.PORT} ct state invalid,untracked synproxy mss 1460
        ct state invalid drop
    }}
}}"""


def make_the_switch_the_server(network: Network) -> None:
    """So that a SYN travels no further to a peer than it does to Levee."""
    network.switch.ip(
        f"link set {OUTSIDE} address {plan.SERVER.mac}",
        f"address add {plan.SERVER.ipv4}/24 dev {OUTSIDE}",
        f"route add default via {plan.SERVER_GATEWAY.ipv4}",
    )


def turn_on_syn_cookies(server: Host) -> None:
    server.sysctl({"ipv4.tcp_syncookies": 2})  # Always, and not only when the backlog is full.


def turn_on_synproxy(server: Host) -> None:
    server.nft(_SYNPROXY)
    server.sysctl(
        {
            "ipv4.tcp_syncookies": 1,
            "netfilter.nf_conntrack_tcp_loose": 0,
            # A connection hangs if its port still has an entry from an earlier one.
            "netfilter.nf_conntrack_tcp_timeout_time_wait": 0,
        }
    )
