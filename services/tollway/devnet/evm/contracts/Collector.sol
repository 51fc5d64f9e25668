pragma solidity 0.8.28;

import {CHANNELS_ADDRESS, Token, pay} from "Shared.sol";

// A stand-in for x402's EIP-3009 deposit collector. Only its payee may use an authorization to
// receive, so the money passes through here on its way to the channel contract.
contract Collector {
    address public constant x402BatchSettlement = CHANNELS_ADDRESS;

    error OnlyX402BatchSettlement();

    function collect(address payer, address token, uint256 amount, bytes32 id, bytes calldata data)
        external
    {
        require(msg.sender == CHANNELS_ADDRESS, OnlyX402BatchSettlement());
        (uint256 opens, uint256 closes, bytes32 salt, bytes memory signature) =
            abi.decode(data, (uint256, uint256, bytes32, bytes));
        // The nonce ties the authorization to one channel.
        bytes32 nonce = keccak256(bytes.concat(id, salt));
        Token(token).receiveWithAuthorization(
            payer, address(this), amount, opens, closes, nonce, signature
        );
        pay(token, CHANNELS_ADDRESS, amount);
    }
}
