"""Who may log in, and the tokens of those who have."""

import itertools
import secrets
import time
from base64 import b64encode
from dataclasses import dataclass
from hashlib import sha256

import jwt
from cryptography.hazmat.primitives import serialization

from emulator.errors import refused_session
from emulator.session import Session

SESSION_TOKEN_SECONDS = 3600
MASTER_TOKEN_SECONDS = 14400


@dataclass(frozen=True)
class KeyPairUser:
    account: str
    name: str
    public_key: bytes

    @property
    def subject(self) -> str:
        return f"{self.account}.{self.name}".upper()

    @property
    def issuer(self) -> str:
        der = serialization.load_pem_public_key(self.public_key).public_bytes(
            serialization.Encoding.DER, serialization.PublicFormat.SubjectPublicKeyInfo
        )
        return f"{self.subject}.SHA256:{b64encode(sha256(der).digest()).decode()}"

    def verify(self, login_name: str, token: str) -> None:
        """https://docs.snowflake.com/en/developer-guide/sql-api/authenticating"""
        refusal = refused_session(390144, "JWT token is invalid.")
        if login_name.upper() != self.name.upper():
            raise refusal
        try:
            jwt.decode(
                token,
                self.public_key,
                algorithms=["RS256"],
                issuer=self.issuer,
                subject=self.subject,
                options={"require": ["exp", "iat", "iss", "sub"]},
            )
        except jwt.PyJWTError as error:
            raise refusal from error


@dataclass
class Login:
    id: int
    session: Session | None
    master_token: str
    token: str = ""
    issued_at: float = 0


class Logins:
    def __init__(self, user: KeyPairUser, token_seconds: int = SESSION_TOKEN_SECONDS) -> None:
        self.user = user
        self.token_seconds = token_seconds
        self._ids = itertools.count(1)
        self._by_token: dict[str, Login] = {}
        self._by_master_token: dict[str, Login] = {}

    def open(self, session: Session) -> Login:
        login = Login(next(self._ids), session, secrets.token_urlsafe())
        self._by_master_token[login.master_token] = login
        return self._issue(login)

    def renew(self, master_token: str) -> Login:
        login, _ = _find(self._by_master_token, master_token)
        if time.monotonic() - login.issued_at > MASTER_TOKEN_SECONDS:
            raise refused_session(
                390114, "Authentication token has expired. The user must authenticate again."
            )
        return self._issue(login)

    def session(self, token: str) -> Session:
        login, session = _find(self._by_token, token)
        if token != login.token or time.monotonic() - login.issued_at >= self.token_seconds:
            raise refused_session(390112, "Your session has expired. Please login again.")
        return session

    def close(self, token: str) -> None:
        session = self.session(token)
        self._by_token[token].session = None
        session.close()

    def _issue(self, login: Login) -> Login:
        login.token, login.issued_at = secrets.token_urlsafe(), time.monotonic()
        self._by_token[login.token] = login
        return login


def _find(logins: dict[str, Login], token: str) -> tuple[Login, Session]:
    if not (login := logins.get(token)):
        raise refused_session(390104, "User must login again to access the service.")
    if not login.session:
        raise refused_session(
            390111, "Session no longer exists. New login required to access the service."
        )
    return login, login.session
