"""A PKCS#11 library, shared by all of a process's keys: its threads, logins and sessions."""

import asyncio
import ctypes
import os
import threading
from collections.abc import AsyncIterator, Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager, contextmanager, suppress
from functools import cache
from queue import Empty, SimpleQueue
from typing import Any, Final, TypeVar

import pkcs11
from msgspec import Struct

from tollway.chains.ports import Misconfigured, Unavailable
from tollway.signers.pkcs11_uri import KeyUri

# Each call blocks a thread, and has a session to itself.
MAX_CALLS_AT_ONCE: Final = 32
SESSION_WAIT_SECONDS: Final = 10
LOG_OUT_SECONDS: Final = 5

_PIN_ERRORS: Final = (
    pkcs11.PinIncorrect,
    pkcs11.PinInvalid,
    pkcs11.PinLenRange,
    pkcs11.PinExpired,
)
_OS_LOCKING_OK: Final = 2

_T = TypeVar("_T")


class Session(Struct):
    handle: pkcs11.Session
    # The private keys that it has looked up, by the name of their URI.
    keys: dict[str, Any] = {}


class _Login(Struct):
    """A login holds for all of a process's sessions on its token."""

    token: pkcs11.Token
    idle: SimpleQueue[Session]


class Device:
    def __init__(self, module: str) -> None:
        self._module = module
        self._threads = ThreadPoolExecutor(MAX_CALLS_AT_ONCE, "pkcs11")
        self._users = 0
        # Guards all that follows.
        self._changed = threading.Condition()
        self._calls = 0
        self._must_restart = True
        self._logins: dict[int, _Login] = {}
        self._slots: dict[str, int] = {}
        # A few wrong tries lock a token, so a PIN that it has refused is never sent again.
        self._refused_pins: set[tuple[bytes, str]] = set()

    async def call(self, uri: KeyUri, work: Callable[[Session], _T]) -> _T:
        """Does the work in a session on the URI's token, and again in a new one if that fails."""
        loop = asyncio.get_running_loop()
        with suppress(pkcs11.PKCS11Error):
            return await loop.run_in_executor(self._threads, self._call, uri, work)
        try:
            return await loop.run_in_executor(self._threads, self._call, uri, work)
        except pkcs11.NoSuchKey:
            raise Misconfigured(f"{uri.name}: the token has no such private key") from None
        except pkcs11.PKCS11Error as error:
            raise Unavailable(f"{uri.name}: {type(error).__name__} {error}".strip()) from None

    @asynccontextmanager
    async def held(self) -> AsyncIterator[None]:
        """When its last user is done, the process logs out."""
        self._users += 1
        try:
            yield
        finally:
            self._users -= 1
            if not self._users:
                # A device that hangs must not hold up whoever has given up on it.
                with suppress(TimeoutError):
                    async with asyncio.timeout(LOG_OUT_SECONDS):
                        await asyncio.wrap_future(self._threads.submit(self._log_out))

    def _call(self, uri: KeyUri, work: Callable[[Session], _T]) -> _T:
        with self._running(uri):
            with self._changed:
                login = self._login(uri)
            session = _free_session(login)
            try:
                return work(session)
            finally:
                login.idle.put(session)

    @contextmanager
    def _running(self, uri: KeyUri) -> Iterator[None]:
        """After any failure the library starts afresh, which is what reaches a device again."""
        with self._changed:
            self._changed.wait_for(lambda: not (self._must_restart and self._calls))
            if self._must_restart:
                self._logins, self._slots = {}, {}
                _restart(uri)
                self._must_restart = False
            self._calls += 1
        try:
            yield
        except (pkcs11.PKCS11Error, Unavailable, Misconfigured):
            self._must_restart = True
            raise
        finally:
            with self._changed:
                self._calls -= 1
                self._changed.notify_all()

    def _login(self, uri: KeyUri) -> _Login:
        if uri.name not in self._slots:
            token = _token_of(uri)
            if token.slot.slot_id not in self._logins:
                login = _Login(token, SimpleQueue())
                login.idle.put(Session(self._log_in(uri, token)))
                self._logins[token.slot.slot_id] = login
            self._slots[uri.name] = token.slot.slot_id
        return self._logins[self._slots[uri.name]]

    def _log_in(self, uri: KeyUri, token: pkcs11.Token) -> pkcs11.Session:
        if (token.serial, pin := uri.pin()) not in self._refused_pins:
            try:
                return token.open(user_pin=pin)
            except _PIN_ERRORS:
                self._refused_pins.add((token.serial, pin))
            except pkcs11.PinLocked:
                raise Misconfigured(f"{uri.name}: the token's PIN is locked") from None
        raise Misconfigured(f"{uri.name}: the token refuses the PIN")

    def _log_out(self) -> None:
        with self._changed:
            if self._users or self._calls:
                return
            if self._logins:
                _functions_of(self._module).finalize(None)
            self._logins, self._must_restart = {}, True


@cache
def device_of(module: str) -> Device:
    """A library has one state in a process, under whatever path it is named."""
    return Device(module) if (path := os.path.realpath(module)) == module else device_of(path)


def _free_session(login: _Login) -> Session:
    with suppress(Empty):
        return login.idle.get_nowait()
    with suppress(pkcs11.SessionCount):
        return Session(login.token.open())
    try:
        return login.idle.get(timeout=SESSION_WAIT_SECONDS)
    except Empty:
        raise Unavailable("the token has no session free") from None


def _token_of(uri: KeyUri) -> pkcs11.Token:
    library = pkcs11.lib(os.path.realpath(uri.module))
    tokens = [slot.get_token() for slot in library.get_slots(token_present=True)]
    tokens = [token for token in tokens if token.flags & pkcs11.TokenFlag.TOKEN_INITIALIZED]
    if not tokens:
        raise Unavailable(f"{uri.name}: the library shows no token")
    found = [token for token in tokens if uri.token.items() <= _attributes(library, token).items()]
    if len(found) != 1:
        labels = ", ".join(token.label for token in tokens)
        raise Misconfigured(f"{uri.name}: {len(found)} tokens match, among {labels}")
    return found[0]


def _attributes(library: Any, token: pkcs11.Token) -> dict[str, str]:
    return {
        "token": token.label,
        "manufacturer": token.manufacturer_id,
        "model": token.model,
        "serial": token.serial.decode("latin-1").strip(),
        "slot-id": str(token.slot.slot_id),
        "slot-description": token.slot.slot_description,
        "slot-manufacturer": token.slot.manufacturer_id,
        "library-manufacturer": library.manufacturer_id,
        "library-description": library.library_description,
        "library-version": ".".join(map(str, library.library_version)),
    }


class _InitializeArguments(ctypes.Structure):
    _fields_ = (
        ("mutex_functions", ctypes.c_void_p * 4),
        ("flags", ctypes.c_ulong),
        ("reserved", ctypes.c_void_p),
    )


class _Functions(ctypes.Structure):
    """The start of CK_FUNCTION_LIST."""

    _fields_ = (
        ("version", ctypes.c_ubyte * 2),
        ("initialize", ctypes.CFUNCTYPE(ctypes.c_ulong, ctypes.c_void_p)),
        ("finalize", ctypes.CFUNCTYPE(ctypes.c_ulong, ctypes.c_void_p)),
    )


@cache
def _functions_of(module: str) -> _Functions:
    functions = ctypes.POINTER(_Functions)()
    try:
        ctypes.CDLL(module).C_GetFunctionList(ctypes.byref(functions))
    except (OSError, AttributeError) as error:
        raise Misconfigured(f"module-path: expected a PKCS#11 library: {error}") from None
    pkcs11.lib(module)
    return functions.contents


def _restart(uri: KeyUri) -> None:
    """Not through python-pkcs11, which tells a library that it need take no locks."""
    os.environ.update(uri.environment)
    functions = _functions_of(os.path.realpath(uri.module))
    functions.finalize(None)
    if code := functions.initialize(ctypes.byref(_InitializeArguments(flags=_OS_LOCKING_OK))):
        raise Unavailable(f"{uri.name}: the library does not start (error {code:#x})")
