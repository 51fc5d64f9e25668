# pragma version 0.4.3
# Stands in for MessageTransmitterV2: sends messages, and accepts each attested one once.

import controls

initializes: controls
exports: controls.__interface__

# Buffers are larger than the largest body, so that an oversized one meets the real refusal.
BUFFER: constant(uint256) = 9000
HEADER: constant(uint256) = 148
MAX_SIGNATURES: constant(uint256) = 8
FINALIZED: constant(uint32) = 2000
HALF_CURVE_ORDER: constant(uint256) = (
    57896044618658097711785492504343953926418782139537452191302581570759080747168
)

version: public(constant(uint32)) = 1
maxMessageBodySize: public(constant(uint256)) = 8192


interface Handler:
    def handleReceiveFinalizedMessage(
        domain: uint32, sender: bytes32, finality: uint32, body: Bytes[BUFFER + HEADER]
    ) -> bool: nonpayable
    def handleReceiveUnfinalizedMessage(
        domain: uint32, sender: bytes32, finality: uint32, body: Bytes[BUFFER + HEADER]
    ) -> bool: nonpayable


event MessageSent:
    message: Bytes[BUFFER + HEADER]


event MessageReceived:
    caller: indexed(address)
    sourceDomain: uint32
    nonce: indexed(bytes32)
    sender: bytes32
    finalityThresholdExecuted: indexed(uint32)
    messageBody: Bytes[BUFFER + HEADER]


localDomain: public(uint32)
signatureThreshold: public(uint256)
isEnabledAttester: public(HashMap[address, bool])
usedNonces: public(HashMap[bytes32, uint256])


@external
def initialize(domain: uint32, threshold: uint256):
    controls.claim()
    self.localDomain = domain
    self.signatureThreshold = threshold
    self.usedNonces[empty(bytes32)] = 1


@external
def enableAttester(attester: address):
    controls.only_owner()
    self.isEnabledAttester[attester] = True


@external
def disableAttester(attester: address):
    controls.only_owner()
    self.isEnabledAttester[attester] = False


@external
def sendMessage(
    destinationDomain: uint32,
    recipient: bytes32,
    destinationCaller: bytes32,
    minFinalityThreshold: uint32,
    body: Bytes[BUFFER],
):
    controls.only_running()
    assert destinationDomain != self.localDomain, "Domain is local domain"
    assert len(body) <= maxMessageBodySize, "Message body exceeds max size"
    assert recipient != empty(bytes32), "Recipient must be nonzero"
    log MessageSent(
        message=concat(
            convert(version, bytes4),
            convert(self.localDomain, bytes4),
            convert(destinationDomain, bytes4),
            empty(bytes32),
            convert(msg.sender, bytes32),
            recipient,
            destinationCaller,
            convert(minFinalityThreshold, bytes4),
            empty(bytes4),
            body,
        )
    )


@external
def receiveMessage(message: Bytes[BUFFER + HEADER], attestation: Bytes[65 * MAX_SIGNATURES]) -> bool:
    controls.only_running()
    self._check_signatures(keccak256(message), attestation)
    assert len(message) >= HEADER, "Invalid message: too short"
    assert convert(slice(message, 8, 4), uint32) == self.localDomain, "Invalid destination domain"
    caller: bytes32 = extract32(message, 108)
    assert caller in [empty(bytes32), convert(msg.sender, bytes32)], "Invalid caller for message"
    assert convert(slice(message, 0, 4), uint32) == version, "Invalid message version"
    nonce: bytes32 = extract32(message, 12)
    assert self.usedNonces[nonce] == 0, "Nonce already used"
    self.usedNonces[nonce] = 1

    source: uint32 = convert(slice(message, 4, 4), uint32)
    sender: bytes32 = extract32(message, 44)
    handler: Handler = Handler(convert(slice(message, 88, 20), address))
    finality: uint32 = convert(slice(message, 144, 4), uint32)
    body: Bytes[BUFFER + HEADER] = slice(message, HEADER, len(message) - HEADER)
    if finality < FINALIZED:
        assert extcall handler.handleReceiveUnfinalizedMessage(source, sender, finality, body)
    else:
        assert extcall handler.handleReceiveFinalizedMessage(source, sender, finality, body)
    log MessageReceived(
        caller=msg.sender,
        sourceDomain=source,
        nonce=nonce,
        sender=sender,
        finalityThresholdExecuted=finality,
        messageBody=body,
    )
    return True


@internal
@view
def _check_signatures(digest: bytes32, attestation: Bytes[65 * MAX_SIGNATURES]):
    threshold: uint256 = self.signatureThreshold
    assert len(attestation) == 65 * threshold, "Invalid attestation length"
    previous: uint256 = 0
    for index: uint256 in range(threshold, bound=MAX_SIGNATURES):
        r: uint256 = extract32(attestation, 65 * index, output_type=uint256)
        s: uint256 = extract32(attestation, 65 * index + 32, output_type=uint256)
        v: uint256 = convert(slice(attestation, 65 * index + 64, 1), uint256)
        assert s <= HALF_CURVE_ORDER, "ECDSA: invalid signature 's' value"
        assert v == 27 or v == 28, "ECDSA: invalid signature 'v' value"
        signer: address = ecrecover(digest, v, r, s)
        assert signer != empty(address), "ECDSA: invalid signature"
        assert convert(signer, uint256) > previous, "Invalid signature order or dupe"
        assert self.isEnabledAttester[signer], "Invalid signature: not attester"
        previous = convert(signer, uint256)
