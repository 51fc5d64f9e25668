pragma solidity 0.8.28;

// Signatures as the channel contract takes them: 65 bytes with a low s, or by ERC-1271.

error ECDSAInvalidSignature();
error ECDSAInvalidSignatureLength(uint256 length);
error ECDSAInvalidSignatureS(bytes32 s);

uint256 constant MAX_S = 0x7FFFFFFFFFFFFFFFFFFFFFFFFFFFFFFF5D576E7357A4501DDFE92F46681B20A0;

interface Wallet {
    function isValidSignature(bytes32 digest, bytes calldata signature)
        external view returns (bytes4);
}

// The key that signed. A malformed signature reverts with an error that names its fault.
function signerOf(bytes32 digest, bytes calldata signature) pure returns (address signer) {
    require(signature.length == 65, ECDSAInvalidSignatureLength(signature.length));
    bytes32 s = bytes32(signature[32:64]);
    require(uint256(s) <= MAX_S, ECDSAInvalidSignatureS(s));
    signer = ecrecover(digest, uint8(signature[64]), bytes32(signature[:32]), s);
    require(signer != address(0), ECDSAInvalidSignature());
}

// An account with code is always asked, even if it also has a key (EIP-7702).
function signedBy(address account, bytes32 digest, bytes calldata signature) view returns (bool) {
    if (account.code.length > 0) {
        (bool ran, bytes memory reply) =
            account.staticcall(abi.encodeCall(Wallet.isValidSignature, (digest, signature)));
        return ran && reply.length >= 32 && bytes32(reply) == Wallet.isValidSignature.selector;
    }
    if (signature.length != 65 || account == address(0)) return false;
    bytes32 s = bytes32(signature[32:64]);
    return uint256(s) <= MAX_S
        && ecrecover(digest, uint8(signature[64]), bytes32(signature[:32]), s) == account;
}
