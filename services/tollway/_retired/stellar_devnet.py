from cryptography.hazmat.primitives.serialization import Encoding

PEM = Encoding.PEM
