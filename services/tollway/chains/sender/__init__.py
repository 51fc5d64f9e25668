"""Makes each effect (a pull, transfer, burn, mint, refund or upkeep) happen on chain once.

`sender.py` holds each command for up to its `hold_seconds`, and runs its effect through rounds: one
at once, then one at each block. A third loop runs rounds for stored attempts that no command holds.
A round (`rounds.py`) reads the attempts (`attempts.py`), asks the chain about each, judges them
(`judge.py`), acts, and returns a `RoundResult`. `submitter.py` signs an attempt, commits its bytes,
and only then broadcasts it. So after a crash any replica can run the next round.
Pulls that can share a transaction first wait briefly for each other (`gathering.py`).
An effect that outlasts its command, and needs only finality, is left to `watcher.py`.

    The transaction is           Effect status  The round               The command ends with
    none that can land           NoLiveAttempt  dry-runs, signs, sends  Failed if the dry run fails
    Unseen                       InFlight       resends or reprices     Waiting (*)
    Mined with proof, not final  Confirming     waits                   Waiting, if finality is far
    Mined with proof, final      Landed         stores the proof        Landed
    failed or filler, not final  InFlight       waits                   Waiting (*)
    the same and final, or Void  AttemptFailed  ends the attempt        Failed
    a success with no event      InFlight       never signs again       Waiting (*)
    shared, mined without it     PassedOver     as for NoLiveAttempt    Failed if the dry run fails
    not known: no one answers                   tries again             Failed (*)

(*) When the hold is over. An effect that may not be signed yet also ends so, with `Waiting`.
After `Failed` the coordinator may send a new command, which signs anew unless it is `watch_only`.

On the way, a pull yields `Included` at answer depth, which lets the gateway answer the seller, and
`Reorganised` if it drops out. A dry run may ask for upkeep first, or end a mint with `Outdated`.
Before it reports a failure or a long wait, a round asks `Chain.find` whether someone else made the
pull or mint, which counts as landed. A pull that no one can make any more ends with `Voided`.
"""
