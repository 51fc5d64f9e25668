pragma solidity 0.8.28;

// Stand-ins for x402's two Permit2 proxies. A buyer names one as the spender, and signs a witness
// that fixes where the money goes.

import {Guarded, PERMIT2_ADDRESS, Token} from "Shared.sol";

struct Permitted {
    address token;
    uint256 amount;
}

struct Permit {
    Permitted permitted;
    uint256 nonce;
    uint256 deadline;
}

struct Payment {
    address to;
    uint256 amount;
}

// The token's own permit (EIP-2612), which approves Permit2.
struct Approval {
    uint256 value;
    uint256 deadline;
    bytes32 r;
    bytes32 s;
    uint8 v;
}

interface Permit2 {
    function permitWitnessTransferFrom(
        Permit calldata, Payment calldata, address, bytes32, string calldata, bytes calldata
    ) external;
}

abstract contract Proxy is Guarded {
    address public constant PERMIT2 = PERMIT2_ADDRESS;

    event Settled();
    event SettledWithPermit();
    event EIP2612PermitFailedWithReason(address indexed token, address indexed owner, string reason);
    event EIP2612PermitFailedWithPanic(address indexed token, address indexed owner, uint256 code);
    event EIP2612PermitFailedWithData(address indexed token, address indexed owner, bytes data);

    error InvalidAmount();
    error InvalidDestination();
    error InvalidOwner();
    error PaymentTooEarly();
    error Permit2612AmountMismatch();

    function WITNESS_TYPE_STRING() public pure virtual returns (string memory);

    // A failed approval is only logged: the payer may have allowance enough without it.
    function approve(Approval calldata given, Permitted calldata wanted, address payer) internal {
        require(given.value == wanted.amount, Permit2612AmountMismatch());
        address token = wanted.token;
        try Token(token).permit(
            payer, PERMIT2, given.value, given.deadline, given.v, given.r, given.s
        ) {} catch Error(string memory reason) {
            emit EIP2612PermitFailedWithReason(token, payer, reason);
        } catch Panic(uint256 code) {
            emit EIP2612PermitFailedWithPanic(token, payer, code);
        } catch (bytes memory data) {
            emit EIP2612PermitFailedWithData(token, payer, data);
        }
    }

    function pull(
        Permit calldata permit,
        address payer,
        Payment memory payment,
        uint256 validAfter,
        bytes32 witness,
        bytes calldata signature
    ) internal {
        require(payment.amount > 0, InvalidAmount());
        require(payer != address(0), InvalidOwner());
        require(payment.to != address(0), InvalidDestination());
        require(validAfter <= block.timestamp, PaymentTooEarly());
        Permit2(PERMIT2).permitWitnessTransferFrom(
            permit, payment, payer, witness, WITNESS_TYPE_STRING(), signature
        );
    }
}

// Anyone may send it, and it moves the whole permitted amount.
contract ExactProxy is Proxy {
    struct Witness {
        address to;
        uint256 validAfter;
    }

    bytes32 public constant WITNESS_TYPEHASH = keccak256("Witness(address to,uint256 validAfter)");

    function WITNESS_TYPE_STRING() public pure override returns (string memory) {
        return "Witness witness)TokenPermissions(address token,uint256 amount)"
            "Witness(address to,uint256 validAfter)";
    }

    function settle(
        Permit calldata permit, address payer, Witness calldata witness, bytes calldata signature
    ) external guarded {
        pullAll(permit, payer, witness, signature);
        emit Settled();
    }

    function settleWithPermit(
        Approval calldata approval,
        Permit calldata permit,
        address payer,
        Witness calldata witness,
        bytes calldata signature
    ) external guarded {
        approve(approval, permit.permitted, payer);
        pullAll(permit, payer, witness, signature);
        emit SettledWithPermit();
    }

    function pullAll(
        Permit calldata permit, address payer, Witness calldata witness, bytes calldata signature
    ) private {
        Payment memory payment = Payment(witness.to, permit.permitted.amount);
        bytes32 hash = keccak256(abi.encode(WITNESS_TYPEHASH, witness));
        pull(permit, payer, payment, witness.validAfter, hash, signature);
    }
}

// The sender chooses the charge, so only the facilitator that the buyer named may send.
contract UptoProxy is Proxy {
    struct Witness {
        address to;
        address facilitator;
        uint256 validAfter;
    }

    bytes32 public constant WITNESS_TYPEHASH =
        keccak256("Witness(address to,address facilitator,uint256 validAfter)");

    error AmountExceedsPermitted();
    error UnauthorizedFacilitator();

    function WITNESS_TYPE_STRING() public pure override returns (string memory) {
        return "Witness witness)TokenPermissions(address token,uint256 amount)"
            "Witness(address to,address facilitator,uint256 validAfter)";
    }

    function settle(
        Permit calldata permit,
        uint256 charge,
        address payer,
        Witness calldata witness,
        bytes calldata signature
    ) external guarded {
        bytes32 hash = admit(permit, charge, witness);
        pull(permit, payer, Payment(witness.to, charge), witness.validAfter, hash, signature);
        emit Settled();
    }

    function settleWithPermit(
        Approval calldata approval,
        Permit calldata permit,
        uint256 charge,
        address payer,
        Witness calldata witness,
        bytes calldata signature
    ) external guarded {
        bytes32 hash = admit(permit, charge, witness);
        approve(approval, permit.permitted, payer);
        pull(permit, payer, Payment(witness.to, charge), witness.validAfter, hash, signature);
        emit SettledWithPermit();
    }

    function admit(Permit calldata permit, uint256 charge, Witness calldata witness)
        private view returns (bytes32 witnessHash)
    {
        require(charge <= permit.permitted.amount, AmountExceedsPermitted());
        require(msg.sender == witness.facilitator, UnauthorizedFacilitator());
        return keccak256(abi.encode(WITNESS_TYPEHASH, witness));
    }
}
