# pragma version 0.4.3
# The owner and the pause switch that the stand-ins share.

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
def pause():
    self.only_owner()
    self.paused = True


@external
def unpause():
    self.only_owner()
    self.paused = False
