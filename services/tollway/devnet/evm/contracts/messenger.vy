# pragma version 0.4.3
# Stands in for TokenMessengerV2: turns a burn into a message, and a message into a mint.

from ethereum.ercs import IERC20

import controls

initializes: controls
exports: controls.owner

BUFFER: constant(uint256) = 9000
FIXED_BODY: constant(uint256) = 228
MAX_HOOK: constant(uint256) = BUFFER - FIXED_BODY
LOWEST_FINALITY: constant(uint32) = 500

MIN_FEE_MULTIPLIER: public(constant(uint256)) = 10_000_000
messageBodyVersion: public(constant(uint32)) = 1


interface Transmitter:
    def sendMessage(
        domain: uint32, recipient: bytes32, caller: bytes32, finality: uint32, body: Bytes[BUFFER]
    ): nonpayable


interface Minter:
    def burn(token: address, amount: uint256): nonpayable
    def mint(
        domain: uint32, token: bytes32, to: address, feeTo: address, amount: uint256, fee: uint256
    ) -> address: nonpayable


event DepositForBurn:
    burnToken: indexed(address)
    amount: uint256
    depositor: indexed(address)
    mintRecipient: bytes32
    destinationDomain: uint32
    destinationTokenMessenger: bytes32
    destinationCaller: bytes32
    maxFee: uint256
    minFinalityThreshold: indexed(uint32)
    hookData: Bytes[MAX_HOOK]


event MintAndWithdraw:
    mintRecipient: indexed(address)
    amount: uint256
    mintToken: indexed(address)
    feeCollected: uint256


event MinFeeSet:
    minFee: uint256


event Denylisted:
    account: indexed(address)


event UnDenylisted:
    account: indexed(address)


localMessageTransmitter: public(address)
localMinter: public(address)
feeRecipient: public(address)
minFee: public(uint256)
remoteTokenMessengers: public(HashMap[uint32, bytes32])
isDenylisted: public(HashMap[address, bool])


@external
def initialize(transmitter: address, minter: address, feeRecipient: address):
    controls.claim()
    self.localMessageTransmitter = transmitter
    self.localMinter = minter
    self.feeRecipient = feeRecipient


@external
def addRemoteTokenMessenger(domain: uint32, messenger: bytes32):
    controls.only_owner()
    assert messenger != empty(bytes32), "bytes32(0) not allowed"
    assert self.remoteTokenMessengers[domain] == empty(bytes32), "TokenMessenger already set"
    self.remoteTokenMessengers[domain] = messenger


@external
def removeRemoteTokenMessenger(domain: uint32):
    controls.only_owner()
    assert self.remoteTokenMessengers[domain] != empty(bytes32), "No TokenMessenger set"
    self.remoteTokenMessengers[domain] = empty(bytes32)


@external
def setFeeRecipient(account: address):
    controls.only_owner()
    self.feeRecipient = account


@external
@view
def minFeeController() -> address:
    return controls.owner


@external
def setMinFee(fee: uint256):
    assert msg.sender == controls.owner, "Caller is not the min fee controller"
    assert fee < MIN_FEE_MULTIPLIER, "Min fee too high"
    self.minFee = fee
    log MinFeeSet(minFee=fee)


@external
@view
def denylister() -> address:
    return controls.owner


@external
def denylist(account: address):
    assert msg.sender == controls.owner, "Denylistable: caller is not denylister"
    self.isDenylisted[account] = True
    log Denylisted(account=account)


@external
def unDenylist(account: address):
    assert msg.sender == controls.owner, "Denylistable: caller is not denylister"
    self.isDenylisted[account] = False
    log UnDenylisted(account=account)


@external
@view
def getMinFeeAmount(amount: uint256) -> uint256:
    assert self.minFee == 0 or amount > 1, "Amount too low"
    return self._min_fee(amount)


@external
def depositForBurn(
    amount: uint256,
    domain: uint32,
    recipient: bytes32,
    token: address,
    caller: bytes32,
    maxFee: uint256,
    finality: uint32,
):
    self._check_denylist()
    self._burn(amount, domain, recipient, token, caller, maxFee, finality, b"")


@external
def depositForBurnWithHook(
    amount: uint256,
    domain: uint32,
    recipient: bytes32,
    token: address,
    caller: bytes32,
    maxFee: uint256,
    finality: uint32,
    hook: Bytes[MAX_HOOK],
):
    self._check_denylist()
    assert len(hook) > 0, "Hook data is empty"
    self._burn(amount, domain, recipient, token, caller, maxFee, finality, hook)


@external
def handleReceiveFinalizedMessage(
    domain: uint32, sender: bytes32, finality: uint32, body: Bytes[BUFFER]
) -> bool:
    self._check_origin(domain, sender)
    self._mint(domain, body)
    return True


@external
def handleReceiveUnfinalizedMessage(
    domain: uint32, sender: bytes32, finality: uint32, body: Bytes[BUFFER]
) -> bool:
    self._check_origin(domain, sender)
    assert finality >= LOWEST_FINALITY, "Unsupported finality threshold"
    self._mint(domain, body)
    return True


@internal
def _burn(
    amount: uint256,
    domain: uint32,
    recipient: bytes32,
    token: address,
    caller: bytes32,
    maxFee: uint256,
    finality: uint32,
    hook: Bytes[MAX_HOOK],
):
    assert amount > 0, "Amount must be nonzero"
    assert recipient != empty(bytes32), "Mint recipient must be nonzero"
    assert maxFee < amount, "Max fee must be less than amount"
    assert maxFee >= self._min_fee(amount), "Insufficient max fee"
    remote: bytes32 = self.remoteTokenMessengers[domain]
    assert remote != empty(bytes32), "No TokenMessenger for domain"

    extcall IERC20(token).transferFrom(msg.sender, self.localMinter, amount)
    extcall Minter(self.localMinter).burn(token, amount)
    body: Bytes[BUFFER] = concat(
        convert(messageBodyVersion, bytes4),
        convert(token, bytes32),
        recipient,
        convert(amount, bytes32),
        convert(msg.sender, bytes32),
        convert(maxFee, bytes32),
        empty(bytes32),
        empty(bytes32),
        hook,
    )
    extcall Transmitter(self.localMessageTransmitter).sendMessage(
        domain, remote, caller, finality, body
    )
    log DepositForBurn(
        burnToken=token,
        amount=amount,
        depositor=msg.sender,
        mintRecipient=recipient,
        destinationDomain=domain,
        destinationTokenMessenger=remote,
        destinationCaller=caller,
        maxFee=maxFee,
        minFinalityThreshold=finality,
        hookData=hook,
    )


@internal
def _mint(domain: uint32, body: Bytes[BUFFER]):
    assert len(body) >= FIXED_BODY, "Invalid burn message: too short"
    assert convert(slice(body, 0, 4), uint32) == messageBodyVersion, "Invalid message body version"
    expiration: uint256 = extract32(body, 196, output_type=uint256)
    assert expiration == 0 or expiration > block.number, "Message expired and must be re-signed"
    amount: uint256 = extract32(body, 68, output_type=uint256)
    fee: uint256 = extract32(body, 164, output_type=uint256)
    assert fee == 0 or fee < amount, "Fee equals or exceeds amount"
    assert fee <= extract32(body, 132, output_type=uint256), "Fee exceeds max fee"

    # Like the real one, this drops the recipient's top twelve bytes unseen.
    recipient: address = convert(slice(body, 48, 20), address)
    token: address = extcall Minter(self.localMinter).mint(
        domain, extract32(body, 4), recipient, self.feeRecipient, amount - fee, fee
    )
    log MintAndWithdraw(
        mintRecipient=recipient, amount=amount - fee, mintToken=token, feeCollected=fee
    )


@internal
@view
def _min_fee(amount: uint256) -> uint256:
    if self.minFee == 0:
        return 0
    return max(1, amount * self.minFee // MIN_FEE_MULTIPLIER)


@internal
@view
def _check_denylist():
    denied: bool = self.isDenylisted[msg.sender] or self.isDenylisted[tx.origin]
    assert not denied, "Denylistable: account is on denylist"


@internal
@view
def _check_origin(domain: uint32, sender: bytes32):
    assert msg.sender == self.localMessageTransmitter, "Invalid message transmitter"
    known: bool = sender != empty(bytes32) and sender == self.remoteTokenMessengers[domain]
    assert known, "Remote TokenMessenger unsupported"
