"""x402's `batch-settlement`: a buyer funds a channel, and signs a running total for each request.

The seller keeps those vouchers, and claims the latest now and then. A final claim becomes a
settlement. Its money stays in the channel contract until a sweep brings it to its receiver.
"""
