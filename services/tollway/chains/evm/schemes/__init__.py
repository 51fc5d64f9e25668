"""The ways in which a buyer can authorize a payment on EVM."""
