"""The direct kind, which is the default: the vouchers in both ledgers are the whole settlement.

It vetoes nothing and needs no events, since a lease's row and its latest voucher are committed together.
"""

NAME = "direct"
NOTICE = "Vouchers are signed IOUs, kept in both ledgers. No money moves."
