pragma solidity 0.8.28;

import {ChannelDigests, Config, Row} from "ChannelDigests.sol";
import {Collector} from "Collector.sol";
import {Guarded, Token, pay, revertWith} from "Shared.sol";
import {signedBy, signerOf} from "Signatures.sol";

// A stand-in for x402's channel contract. Its checks come in the real one's order, so a call with
// two faults gets the same error.
contract Channels is ChannelDigests, Guarded {
    struct Funds {
        // Deposits less refunds and withdrawals. A claim does not lower it.
        uint128 balance;
        uint128 totalClaimed;
    }

    struct Withdrawal {
        uint128 amount;
        uint40 initiatedAt;
    }

    struct Earnings {
        uint128 totalClaimed;
        uint128 totalSettled;
    }

    uint40 public constant MIN_WITHDRAW_DELAY = 15 minutes;
    uint40 public constant MAX_WITHDRAW_DELAY = 30 days;

    // The real contract's state starts at slot 2, so its code can take this one's place.
    uint256[2] private unused;
    mapping(bytes32 id => Funds) public channels;
    mapping(bytes32 id => uint256) public refundNonce;
    mapping(bytes32 id => Withdrawal) public pendingWithdrawals;
    mapping(address receiver => mapping(address token => Earnings)) public receivers;

    event ChannelCreated(bytes32 indexed id, Config config);
    event ChannelClosed(bytes32 indexed id, Config config);
    event Deposited(bytes32 indexed id, address indexed sender, uint128 amount, uint128 balance);
    event Claimed(bytes32 indexed id, address indexed sender, uint128 amount, uint128 total);
    event Refunded(bytes32 indexed id, address indexed sender, uint128 amount);
    event WithdrawInitiated(bytes32 indexed id, uint128 amount, uint40 finalizeAfter);
    event WithdrawFinalized(bytes32 indexed id, address indexed sender, uint128 amount);
    event Settled(
        address indexed receiver, address indexed token, address indexed sender, uint128 amount
    );

    error ClaimExceedsBalance();
    error ClaimExceedsCeiling();
    error DepositCollectionFailed();
    error DepositOverflow();
    error EmptyBatch();
    error FailedCall();
    error InvalidChannel();
    error InvalidCollector();
    error InvalidRefundNonce();
    error InvalidSignature();
    error NotAuthorizedToClaim();
    error NotAuthorizedToFinalizeWithdraw();
    error NotAuthorizedToRefund();
    error NotReceiverAuthorizer();
    error NothingToWithdraw();
    error WithdrawAmountExceedsAvailable();
    error WithdrawDelayNotElapsed();
    error WithdrawDelayOutOfRange();
    error WithdrawalAlreadyPending();
    error WithdrawalNotPending();
    error ZeroDeposit();
    error ZeroRefund();

    function deposit(Config calldata config, uint128 amount, address collector, bytes calldata data)
        external guarded
    {
        require(
            config.payer != address(0) && config.receiver != address(0)
                && config.receiverAuthorizer != address(0) && config.token != address(0),
            InvalidChannel()
        );
        uint40 delay = config.withdrawDelay;
        require(MIN_WITHDRAW_DELAY <= delay && delay <= MAX_WITHDRAW_DELAY, WithdrawDelayOutOfRange());
        require(amount > 0, ZeroDeposit());
        require(collector != address(0), InvalidCollector());

        bytes32 id = getChannelId(config);
        Funds storage funds = channels[id];
        bool isNew = funds.balance == 0;
        require(uint256(funds.balance) + amount <= type(uint128).max, DepositOverflow());
        funds.balance += amount;

        // The sender chooses the collector, so only the token's word counts.
        uint256 expected = Token(config.token).balanceOf(address(this)) + amount;
        Collector(collector).collect(config.payer, config.token, amount, id, data);
        require(Token(config.token).balanceOf(address(this)) == expected, DepositCollectionFailed());

        if (isNew) emit ChannelCreated(id, config);
        emit Deposited(id, msg.sender, amount, funds.balance);
    }

    function claim(Row[] calldata rows) external guarded {
        require(rows.length > 0, EmptyBatch());
        for (uint256 i; i < rows.length; i++) {
            require(sentByReceiver(rows[i].voucher.channel), NotAuthorizedToClaim());
            claimRow(rows[i]);
        }
    }

    function claimWithSignature(Row[] calldata rows, bytes calldata signature) external guarded {
        require(rows.length > 0, EmptyBatch());
        address authorizer = rows[0].voucher.channel.receiverAuthorizer;
        require(signedBy(authorizer, getClaimBatchDigest(rows), signature), InvalidSignature());
        for (uint256 i; i < rows.length; i++) {
            require(rows[i].voucher.channel.receiverAuthorizer == authorizer, NotReceiverAuthorizer());
            claimRow(rows[i]);
        }
    }

    // The sweep. Anyone may send it.
    function settle(address receiver, address token) external guarded {
        Earnings storage earnings = receivers[receiver][token];
        uint128 owed = earnings.totalClaimed - earnings.totalSettled;
        if (owed > 0) {
            earnings.totalSettled += owed;
            pay(token, receiver, owed);
            emit Settled(receiver, token, msg.sender, owed);
        }
    }

    function refund(Config calldata config, uint128 amount) external guarded {
        require(sentByReceiver(config), NotAuthorizedToRefund());
        refundUpTo(getChannelId(config), config, amount);
    }

    function refundWithSignature(
        Config calldata config, uint128 amount, uint256 nonce, bytes calldata signature
    ) external guarded {
        bytes32 id = getChannelId(config);
        require(nonce == refundNonce[id], InvalidRefundNonce());
        bytes32 signed = getRefundDigest(id, nonce, amount);
        require(signedBy(config.receiverAuthorizer, signed, signature), InvalidSignature());
        refundUpTo(id, config, amount);
    }

    function initiateWithdraw(Config calldata config, uint128 amount) external guarded {
        require(sentByPayer(config), InvalidChannel());
        require(amount > 0, NothingToWithdraw());
        bytes32 id = getChannelId(config);
        require(pendingWithdrawals[id].initiatedAt == 0, WithdrawalAlreadyPending());
        require(amount <= unclaimed(id), WithdrawAmountExceedsAvailable());
        uint40 start = uint40(block.timestamp);
        pendingWithdrawals[id] = Withdrawal(amount, start);
        emit WithdrawInitiated(id, amount, start + config.withdrawDelay);
    }

    function finalizeWithdraw(Config calldata config) external guarded {
        require(sentByPayer(config), NotAuthorizedToFinalizeWithdraw());
        bytes32 id = getChannelId(config);
        Withdrawal memory pending = pendingWithdrawals[id];
        require(pending.initiatedAt != 0, WithdrawalNotPending());
        uint256 due = uint256(pending.initiatedAt) + config.withdrawDelay;
        require(due <= block.timestamp, WithdrawDelayNotElapsed());
        delete pendingWithdrawals[id];
        // Claims made during the delay come first.
        uint128 amount = min(pending.amount, unclaimed(id));
        emit WithdrawFinalized(id, msg.sender, amount);
        returnToPayer(id, config, amount);
    }

    // Each call keeps the sender. One that fails reverts them all, with its own error.
    function multicall(bytes[] calldata calls) external returns (bytes[] memory replies) {
        replies = new bytes[](calls.length);
        for (uint256 i; i < calls.length; i++) {
            (bool ran, bytes memory reply) = address(this).delegatecall(calls[i]);
            require(ran || reply.length > 0, FailedCall());
            if (!ran) revertWith(reply);
            replies[i] = reply;
        }
    }

    function claimRow(Row calldata row) private {
        Config calldata config = row.voucher.channel;
        bytes32 id = getChannelId(config);
        Funds storage funds = channels[id];
        // A row that adds nothing passes, whatever its signature.
        if (row.totalClaimed <= funds.totalClaimed) return;
        require(row.totalClaimed <= row.voucher.maxClaimableAmount, ClaimExceedsCeiling());
        require(row.totalClaimed <= funds.balance, ClaimExceedsBalance());
        bytes32 signed = getVoucherDigest(id, row.voucher.maxClaimableAmount);
        require(
            config.payerAuthorizer == address(0)
                ? signedBy(config.payer, signed, row.signature)
                : signerOf(signed, row.signature) == config.payerAuthorizer,
            InvalidSignature()
        );
        uint128 added = row.totalClaimed - funds.totalClaimed;
        funds.totalClaimed = row.totalClaimed;
        receivers[config.receiver][config.token].totalClaimed += added;
        emit Claimed(id, msg.sender, added, row.totalClaimed);
    }

    function refundUpTo(bytes32 id, Config calldata config, uint128 asked) private {
        require(asked > 0, ZeroRefund());
        // The nonce is spent even if there is nothing to give back.
        refundNonce[id]++;
        uint128 amount = min(asked, unclaimed(id));
        if (amount == 0) return;
        // A refund counts towards a pending withdrawal, and ends one that it covers.
        if (amount < pendingWithdrawals[id].amount) pendingWithdrawals[id].amount -= amount;
        else delete pendingWithdrawals[id];
        emit Refunded(id, msg.sender, amount);
        returnToPayer(id, config, amount);
    }

    function returnToPayer(bytes32 id, Config calldata config, uint128 amount) private {
        channels[id].balance -= amount;
        if (channels[id].balance == 0) emit ChannelClosed(id, config);
        if (amount > 0) pay(config.token, config.payer, amount);
    }

    function unclaimed(bytes32 id) private view returns (uint128) {
        return channels[id].balance - channels[id].totalClaimed;
    }

    function sentByPayer(Config calldata config) private view returns (bool) {
        return msg.sender == config.payer || msg.sender == config.payerAuthorizer;
    }

    function sentByReceiver(Config calldata config) private view returns (bool) {
        return msg.sender == config.receiver || msg.sender == config.receiverAuthorizer;
    }

    function min(uint128 a, uint128 b) private pure returns (uint128) {
        return a < b ? a : b;
    }
}
