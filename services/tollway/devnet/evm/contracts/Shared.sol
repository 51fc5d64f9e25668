pragma solidity 0.8.28;

// What the x402 stand-ins share. The errors are OpenZeppelin's, which the real contracts use.
// The code is placed at fixed addresses, so no constructor runs and nothing is immutable.

address constant PERMIT2_ADDRESS = 0x000000000022D473030F116dDEE9F6B43aC78BA3;
address constant CHANNELS_ADDRESS = 0x4020074e9dF2ce1deE5A9C1b5c3f541D02a10003;

error ReentrancyGuardReentrantCall();
error SafeERC20FailedOperation(address token);

interface Token {
    function balanceOf(address holder) external view returns (uint256);
    function transfer(address to, uint256 amount) external returns (bool);
    function permit(address, address, uint256, uint256, uint8, bytes32, bytes32) external;
    function receiveWithAuthorization(
        address, address, uint256, uint256, uint256, bytes32, bytes calldata
    ) external;
}

abstract contract Guarded {
    bool private transient busy;

    modifier guarded() {
        require(!busy, ReentrancyGuardReentrantCall());
        busy = true;
        _;
        busy = false;
    }
}

function revertWith(bytes memory reason) pure {
    assembly ("memory-safe") {
        revert(add(reason, 32), mload(reason))
    }
}

// Some tokens return nothing from a transfer that worked.
function pay(address token, address to, uint256 amount) {
    (bool ran, bytes memory reply) = token.call(abi.encodeCall(Token.transfer, (to, amount)));
    if (!ran) revertWith(reply);
    bool paid = reply.length == 0 ? token.code.length > 0 : uint256(bytes32(reply)) == 1;
    require(paid, SafeERC20FailedOperation(token));
}
