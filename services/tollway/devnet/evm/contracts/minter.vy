# pragma version 0.4.3
# Stands in for TokenMinterV2: the one account that burns and mints USDC for CCTP.

import controls

initializes: controls
exports: controls.__interface__


interface Token:
    def burn(amount: uint256): nonpayable
    def mint(to: address, amount: uint256) -> bool: nonpayable


event SetBurnLimitPerMessage:
    token: indexed(address)
    burnLimitPerMessage: uint256


localTokenMessenger: public(address)
burnLimitsPerMessage: public(HashMap[address, uint256])
getLocalToken: public(HashMap[uint32, HashMap[bytes32, address]])


@external
def initialize(messenger: address):
    controls.claim()
    self.localTokenMessenger = messenger


@external
@view
def tokenController() -> address:
    return controls.owner


@external
def setMaxBurnAmountPerMessage(token: address, limit: uint256):
    assert msg.sender == controls.owner, "Caller is not tokenController"
    self.burnLimitsPerMessage[token] = limit
    log SetBurnLimitPerMessage(token=token, burnLimitPerMessage=limit)


@external
def linkTokenPair(token: address, remoteDomain: uint32, remoteToken: bytes32):
    controls.only_owner()
    self.getLocalToken[remoteDomain][remoteToken] = token


@external
def burn(token: address, amount: uint256):
    self._admit()
    limit: uint256 = self.burnLimitsPerMessage[token]
    assert limit > 0, "Burn token not supported"
    assert amount <= limit, "Burn amount exceeds per tx limit"
    extcall Token(token).burn(amount)


@external
def mint(
    sourceDomain: uint32,
    burnToken: bytes32,
    recipient: address,
    feeRecipient: address,
    amount: uint256,
    fee: uint256,
) -> address:
    self._admit()
    token: address = self.getLocalToken[sourceDomain][burnToken]
    assert token != empty(address), "Mint token not supported"
    extcall Token(token).mint(recipient, amount)
    if fee > 0:
        extcall Token(token).mint(feeRecipient, fee)
    return token


@internal
@view
def _admit():
    controls.only_running()
    assert msg.sender == self.localTokenMessenger, "Caller not local TokenMessenger"
