# pragma version 0.4.3
# The owner, who holds every role, and the pause switch that the stand-ins share.

event Pause:
    pass


event Unpause:
    pass


owner: public(address)
paused: public(bool)


@internal
def claim():
    # Genesis places the code at a fixed address, so no constructor runs.
    assert self.owner == empty(address), "Initializable: invalid initialization"
    self.owner = msg.sender


@internal
@view
def only_owner():
    assert msg.sender == self.owner, "Ownable: caller is not the owner"


@internal
@view
def only_running():
    assert not self.paused, "Pausable: paused"


@external
@view
def pauser() -> address:
    return self.owner


@external
def pause():
    assert msg.sender == self.owner, "Pausable: caller is not the pauser"
    self.paused = True
    log Pause()


@external
def unpause():
    assert msg.sender == self.owner, "Pausable: caller is not the pauser"
    self.paused = False
    log Unpause()
