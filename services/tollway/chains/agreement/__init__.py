"""Under `requireAgreement`, two providers must each show what releases money.

`votes` decides, `witness` asks one provider, and `chain` puts both around the `Chain` port.
"""
