// SPDX-License-Identifier: Apache-2.0
pragma solidity ^0.8.28;

/// A worthless stand-in for USDT: it takes no signatures, and its functions return nothing.
/// It has no constructor, because its code is placed in the genesis block.
contract Plain {
    string public constant name = "Tether USD";
    string public constant symbol = "USDT";
    uint8 public constant decimals = 6;

    // These are in the same slots as in Token.sol.
    mapping(address => uint256) public balanceOf;
    uint256 public totalSupply;
    mapping(address => mapping(address => uint256)) public allowance;

    event Transfer(address indexed from, address indexed to, uint256 value);
    event Approval(address indexed owner, address indexed spender, uint256 value);

    function faucet(address to, uint256 value) external {
        totalSupply += value;
        balanceOf[to] += value;
        emit Transfer(address(0), to, value);
    }

    function approve(address spender, uint256 value) external {
        allowance[msg.sender][spender] = value;
        emit Approval(msg.sender, spender, value);
    }

    function transfer(address to, uint256 value) external {
        send(msg.sender, to, value);
    }

    function transferFrom(address from, address to, uint256 value) external {
        require(value <= allowance[from][msg.sender], "transfer amount exceeds allowance");
        allowance[from][msg.sender] -= value;
        send(from, to, value);
    }

    function send(address from, address to, uint256 value) private {
        require(value <= balanceOf[from], "transfer amount exceeds balance");
        balanceOf[from] -= value;
        balanceOf[to] += value;
        emit Transfer(from, to, value);
    }
}
