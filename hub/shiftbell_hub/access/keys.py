"""Encrypts secrets with a key that is kept outside the database."""

from pathlib import Path

from cryptography.fernet import Fernet, InvalidToken

from shiftbell.errors import ConflictError
from shiftbell.private_files import write_private
from shiftbell_hub.store.settings import get_setting, put_setting
from shiftbell_hub.store.transaction import Tx

KEY_FILE = "hub.key"


class Keys:
    def __init__(self, key: bytes) -> None:
        self._fernet = Fernet(key)

    def seal(self, text: str) -> str:
        return self._fernet.encrypt(text.encode()).decode()

    def unseal(self, sealed: str) -> str:
        return self._fernet.decrypt(sealed).decode()


def open_keys(tx: Tx, state_dir: Path) -> Keys:
    """Make the key for a new store; for any other, insist on the one that it was made with."""
    path = state_dir / KEY_FILE
    proof = get_setting(tx, "key_proof")
    if proof is None:
        if path.exists():
            # To carry on would turn every agent away, and write over admin.token.
            raise ConflictError(
                f"This store is empty, but {state_dir} has been used with another. Name that one "
                "with --database, or fill this one with `shiftbell hub move` or `restore`. "
                "For a new fleet, use a new --state-dir."
            )
        write_private(path, Fernet.generate_key())
    try:
        keys = Keys(path.read_bytes())
        if proof is None:
            put_setting(tx, "key_proof", keys.seal(""))
        else:
            keys.unseal(proof)
    except FileNotFoundError, InvalidToken, ValueError:
        raise ConflictError(
            f"{path} is not the key of this database. "
            f"Copy {KEY_FILE} from the hub that first used it, or from a backup."
        ) from None
    return keys
