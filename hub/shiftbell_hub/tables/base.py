"""What all tables share. Times are milliseconds since 1970."""

from sqlalchemy import BigInteger, Integer, MetaData

metadata = MetaData()

# SQLite numbers rows only for the type that is spelled INTEGER, which is 64 bits wide there.
Serial = BigInteger().with_variant(Integer, "sqlite")
