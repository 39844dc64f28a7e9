// SPDX-License-Identifier: Apache-2.0
pragma solidity ^0.8.28;

// Stand-ins for the contracts that x402's Permit2 payments pass through. Each has the functions that
// facilitators call, and reverts with the name of the real contract's error, which they read.
// None has a constructor, because their code is placed in the genesis block.

struct TokenPermissions {
    address token;
    uint256 amount;
}

struct PermitTransferFrom {
    TokenPermissions permitted;
    uint256 nonce;
    uint256 deadline;
}

struct TransferDetails {
    address to;
    uint256 requestedAmount;
}

/// An EIP-2612 permit, by which a token's holder lets Permit2 spend.
struct TokenPermit {
    uint256 value;
    uint256 deadline;
    bytes32 r;
    bytes32 s;
    uint8 v;
}

/// Permit2's signature transfers.
contract Permit2 {
    mapping(address => mapping(uint256 => uint256)) public nonceBitmap;

    event UnorderedNonceInvalidation(address indexed owner, uint256 word, uint256 mask);

    string private constant PERMISSIONS_TYPE = "TokenPermissions(address token,uint256 amount)";
    string private constant TYPE_STUB =
        "PermitWitnessTransferFrom(TokenPermissions permitted,address spender,uint256 nonce,uint256 deadline,";
    bytes4 private constant ERC1271 = bytes4(keccak256("isValidSignature(bytes32,bytes)"));

    function DOMAIN_SEPARATOR() public view returns (bytes32) {
        bytes32 domainType = keccak256("EIP712Domain(string name,uint256 chainId,address verifyingContract)");
        return keccak256(abi.encode(domainType, keccak256("Permit2"), block.chainid, address(this)));
    }

    function invalidateUnorderedNonces(uint256 word, uint256 mask) external {
        nonceBitmap[msg.sender][word] |= mask;
        emit UnorderedNonceInvalidation(msg.sender, word, mask);
    }

    function permitWitnessTransferFrom(
        PermitTransferFrom memory permit,
        TransferDetails memory details,
        address owner,
        bytes32 witness,
        string memory witnessType,
        bytes memory signature
    ) external {
        require(block.timestamp <= permit.deadline, "SignatureExpired");
        require(details.requestedAmount <= permit.permitted.amount, "InvalidAmount");
        useNonce(owner, permit.nonce);
        require(isSignedBy(owner, digestOf(permit, witness, witnessType), signature), "InvalidSignature");
        pull(permit.permitted.token, owner, details);
    }

    function useNonce(address owner, uint256 nonce) private {
        uint256 bit = 1 << uint8(nonce);
        require(nonceBitmap[owner][nonce >> 8] & bit == 0, "InvalidNonce");
        nonceBitmap[owner][nonce >> 8] |= bit;
    }

    function digestOf(PermitTransferFrom memory permit, bytes32 witness, string memory witnessType)
        private
        view
        returns (bytes32)
    {
        bytes32 messageType = keccak256(abi.encodePacked(TYPE_STUB, witnessType));
        bytes32 permitted = keccak256(abi.encode(keccak256(bytes(PERMISSIONS_TYPE)), permit.permitted));
        bytes32 message =
            keccak256(abi.encode(messageType, permitted, msg.sender, permit.nonce, permit.deadline, witness));
        return keccak256(abi.encodePacked("\x19\x01", DOMAIN_SEPARATOR(), message));
    }

    function isSignedBy(address owner, bytes32 digest, bytes memory signature) private view returns (bool) {
        if (owner.code.length == 0) {
            if (signature.length != 65 || owner == address(0)) return false;
            (bytes32 r, bytes32 s) = abi.decode(signature, (bytes32, bytes32));
            return ecrecover(digest, uint8(signature[64]), r, s) == owner;
        }
        (bool answered, bytes memory answer) = owner.staticcall(abi.encodeWithSelector(ERC1271, digest, signature));
        return answered && answer.length >= 32 && bytes4(answer) == ERC1271;
    }

    /// A token may return true, or nothing.
    function pull(address token, address owner, TransferDetails memory details) private {
        (bool succeeded, bytes memory answer) = token.call(
            abi.encodeWithSignature("transferFrom(address,address,uint256)", owner, details.to, details.requestedAmount)
        );
        require(succeeded && (answer.length == 0 || abi.decode(answer, (bool))), "TRANSFER_FROM_FAILED");
    }
}

/// What x402's two proxies share. A proxy is the permit's spender, and pays only whom the witness names.
abstract contract Proxy {
    Permit2 public constant PERMIT2 = Permit2(0x000000000022D473030F116dDEE9F6B43aC78BA3);

    event Settled();
    event SettledWithPermit();

    function witnessType() internal pure virtual returns (string memory);

    /// witness is the ABI encoding of the witness's fields.
    function transfer(
        PermitTransferFrom memory permit,
        TransferDetails memory details,
        address owner,
        bytes memory witness,
        bytes memory signature
    ) internal {
        require(details.requestedAmount > 0, "InvalidAmount");
        bytes32 witnessHash = keccak256(abi.encodePacked(keccak256(bytes(witnessType())), witness));
        string memory rest = string.concat("Witness witness)TokenPermissions(address token,uint256 amount)", witnessType());
        PERMIT2.permitWitnessTransferFrom(permit, details, owner, witnessHash, rest, signature);
    }

    /// A permit that the token refuses is ignored, since the allowance may be there already.
    function approve(TokenPermit memory p, TokenPermissions memory permitted, address owner) internal returns (bool ok) {
        require(p.value == permitted.amount, "Permit2612AmountMismatch");
        string memory name = "permit(address,address,uint256,uint256,uint8,bytes32,bytes32)";
        (ok,) = permitted.token.call(abi.encodeWithSignature(name, owner, PERMIT2, p.value, p.deadline, p.v, p.r, p.s));
    }
}

/// The exact scheme's proxy: anyone may submit, and the whole amount moves.
contract ExactProxy is Proxy {
    struct Witness {
        address to;
        uint256 validAfter;
    }

    function witnessType() internal pure override returns (string memory) {
        return "Witness(address to,uint256 validAfter)";
    }

    function settle(PermitTransferFrom memory permit, address owner, Witness memory witness, bytes memory signature)
        external
    {
        pay(permit, owner, witness, signature);
        emit Settled();
    }

    function settleWithPermit(
        TokenPermit memory tokenPermit,
        PermitTransferFrom memory permit,
        address owner,
        Witness memory witness,
        bytes memory signature
    ) external {
        approve(tokenPermit, permit.permitted, owner);
        pay(permit, owner, witness, signature);
        emit SettledWithPermit();
    }

    function pay(PermitTransferFrom memory permit, address owner, Witness memory witness, bytes memory signature) private {
        require(block.timestamp >= witness.validAfter, "PaymentTooEarly");
        transfer(permit, TransferDetails(witness.to, permit.permitted.amount), owner, abi.encode(witness), signature);
    }
}

/// The upto scheme's proxy: only the witness's facilitator may submit, and it chooses the amount.
contract UptoProxy is Proxy {
    struct Witness {
        address to;
        address facilitator;
        uint256 validAfter;
    }

    function witnessType() internal pure override returns (string memory) {
        return "Witness(address to,address facilitator,uint256 validAfter)";
    }

    function settle(
        PermitTransferFrom memory permit,
        uint256 amount,
        address owner,
        Witness memory witness,
        bytes memory signature
    ) external {
        pay(permit, amount, owner, witness, signature);
        emit Settled();
    }

    function settleWithPermit(
        TokenPermit memory tokenPermit,
        PermitTransferFrom memory permit,
        uint256 amount,
        address owner,
        Witness memory witness,
        bytes memory signature
    ) external {
        approve(tokenPermit, permit.permitted, owner);
        pay(permit, amount, owner, witness, signature);
        emit SettledWithPermit();
    }

    function pay(
        PermitTransferFrom memory permit,
        uint256 amount,
        address owner,
        Witness memory witness,
        bytes memory signature
    ) private {
        require(amount <= permit.permitted.amount, "AmountExceedsPermitted");
        require(msg.sender == witness.facilitator, "UnauthorizedFacilitator");
        require(block.timestamp >= witness.validAfter, "PaymentTooEarly");
        transfer(permit, TransferDetails(witness.to, amount), owner, abi.encode(witness), signature);
    }
}

/// The part of Multicall3 through which the official facilitators explain a failed simulation.
contract Multicall {
    struct Call {
        address target;
        bytes callData;
    }

    struct Result {
        bool success;
        bytes returnData;
    }

    function tryAggregate(bool requireSuccess, Call[] memory calls) external returns (Result[] memory results) {
        results = new Result[](calls.length);
        for (uint256 i = 0; i < calls.length; i++) {
            (bool success, bytes memory returnData) = calls[i].target.call(calls[i].callData);
            require(success || !requireSuccess, "Multicall3: call failed");
            results[i] = Result(success, returnData);
        }
    }

    function getEthBalance(address account) external view returns (uint256) {
        return account.balance;
    }
}
