"""As `tollway._retired`, for names that need the devnet extra."""

from cryptography.hazmat.primitives.serialization import Encoding

PEM = Encoding.PEM
