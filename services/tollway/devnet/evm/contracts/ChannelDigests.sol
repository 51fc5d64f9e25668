pragma solidity 0.8.28;

struct Config {
    address payer;
    // Signs vouchers with a plain key. If it is zero the payer signs, by ERC-1271 if it has code.
    address payerAuthorizer;
    address receiver;
    address receiverAuthorizer;
    address token;
    uint40 withdrawDelay;
    bytes32 salt;
}

struct Voucher {
    Config channel;
    uint128 maxClaimableAmount;
}

struct Row {
    Voucher voucher;
    bytes signature;
    uint128 totalClaimed;
}

// The channel contract's EIP-712 domain, and the digests in it.
abstract contract ChannelDigests {
    string private constant NAME = "x402 Batch Settlement";
    string private constant VERSION = "1";
    bytes32 private constant DOMAIN_TYPEHASH = keccak256(
        "EIP712Domain(string name,string version,uint256 chainId,address verifyingContract)"
    );

    bytes32 public constant CHANNEL_CONFIG_TYPEHASH = keccak256(
        "ChannelConfig(address payer,address payerAuthorizer,address receiver,"
        "address receiverAuthorizer,address token,uint40 withdrawDelay,bytes32 salt)"
    );
    bytes32 public constant VOUCHER_TYPEHASH =
        keccak256("Voucher(bytes32 channelId,uint128 maxClaimableAmount)");
    bytes32 public constant REFUND_TYPEHASH =
        keccak256("Refund(bytes32 channelId,uint256 nonce,uint128 amount)");
    bytes32 public constant CLAIM_ENTRY_TYPEHASH =
        keccak256("ClaimEntry(bytes32 channelId,uint128 maxClaimableAmount,uint128 totalClaimed)");
    bytes32 public constant CLAIM_BATCH_TYPEHASH = keccak256(
        "ClaimBatch(ClaimEntry[] claims)"
        "ClaimEntry(bytes32 channelId,uint128 maxClaimableAmount,uint128 totalClaimed)"
    );

    // EIP-5267. The first value says that the domain has no salt.
    function eip712Domain()
        external view
        returns (bytes1, string memory, string memory, uint256, address, bytes32, uint256[] memory)
    {
        return (0x0f, NAME, VERSION, block.chainid, address(this), 0, new uint256[](0));
    }

    function getChannelId(Config calldata config) public view returns (bytes32) {
        return digest(abi.encode(CHANNEL_CONFIG_TYPEHASH, config));
    }

    function getVoucherDigest(bytes32 id, uint128 ceiling) public view returns (bytes32) {
        return digest(abi.encode(VOUCHER_TYPEHASH, id, ceiling));
    }

    function getRefundDigest(bytes32 id, uint256 nonce, uint128 amount)
        public view returns (bytes32)
    {
        return digest(abi.encode(REFUND_TYPEHASH, id, nonce, amount));
    }

    function getClaimBatchDigest(Row[] calldata rows) public view returns (bytes32) {
        bytes32[] memory entries = new bytes32[](rows.length);
        for (uint256 i; i < rows.length; i++) {
            Row calldata row = rows[i];
            bytes32 id = getChannelId(row.voucher.channel);
            uint128 ceiling = row.voucher.maxClaimableAmount;
            entries[i] = keccak256(abi.encode(CLAIM_ENTRY_TYPEHASH, id, ceiling, row.totalClaimed));
        }
        return digest(abi.encode(CLAIM_BATCH_TYPEHASH, keccak256(abi.encodePacked(entries))));
    }

    // Hashes in memory that it leaves free, or a long claim would pay for ever more of it.
    function digest(bytes memory message) private view returns (bytes32 hash) {
        bytes32 kind = DOMAIN_TYPEHASH;
        bytes32 name = keccak256(bytes(NAME));
        bytes32 version = keccak256(bytes(VERSION));
        assembly ("memory-safe") {
            let free := mload(0x40)
            mstore(free, kind)
            mstore(add(free, 32), name)
            mstore(add(free, 64), version)
            mstore(add(free, 96), chainid())
            mstore(add(free, 128), address())
            mstore(add(free, 32), keccak256(free, 160))
            mstore(add(free, 64), keccak256(add(message, 32), mload(message)))
            mstore(free, 0x1901)
            hash := keccak256(add(free, 30), 66)
        }
    }
}
