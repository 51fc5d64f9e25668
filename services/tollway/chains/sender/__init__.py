"""Makes each effect (a pull, transfer, burn, mint, refund or upkeep) happen on chain once.

`sender.py` holds commands, and runs their effects through rounds. A round (`rounds.py`) reads the
stored attempts (`attempts.py`), asks the chain about each, judges them (`judge.py`) and acts.
`submitter.py` signs an attempt, commits its bytes, and only then broadcasts it. So any replica can
run the next round after a crash, and no transaction exists that the database does not know.

    Transaction status            Effect status   The round              The command ends with
    no live attempt               NoLiveAttempt   dry-runs, signs, sends Failed, if that is refused
    Unseen                        InFlight        resends or reprices    Waiting, when time is up
    Mined, proof, not final       Confirming      waits                  Waiting, when time is up
    Mined, proof, final           Landed          stores the proof       Landed
    Mined, failed, not final      InFlight        waits                  Waiting, when time is up
    Mined, failed, final; Void    AttemptFailed   ends the attempt       Failed
    Mined, no proof or failure    InFlight        never signs again      Waiting, when time is up

After `Failed` the coordinator sends a new command, whose round finds no live attempt and signs.
Before it reports a failure or a long wait, a round asks `Chain.find` whether someone else made the
pull or mint. That counts as landed. A pull that no one can make any more ends with `Voided`.
"""
