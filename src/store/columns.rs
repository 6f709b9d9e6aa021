//! How the model's types are kept in columns.

use jiff::Timestamp;
use rusqlite::{
    ToSql,
    types::{Assign, FromSql, FromSqlError, FromSqlResult, ValueRef},
};
use serde::{Serialize, de::DeserializeOwned};
use serde_json::Value;

/// A value that serialises to a string, kept as that string.
pub struct Text<T>(pub T);
pub struct Json<T>(pub T);
pub struct Millis(pub Timestamp);

pub fn now() -> Millis {
    Millis(Timestamp::now())
}

fn unstorable(error: serde_json::Error) -> rusqlite::Error {
    rusqlite::Error::ToSqlConversionFailure(error.into())
}

impl<T: Serialize> ToSql for Text<T> {
    fn to_sql(&self, to: Assign) -> rusqlite::Result<()> {
        let text: Option<String> =
            serde_json::to_value(&self.0).and_then(serde_json::from_value).map_err(unstorable)?;
        text.to_sql(to)
    }
}

impl<T: DeserializeOwned> FromSql for Text<T> {
    fn column_result(value: ValueRef) -> FromSqlResult<Self> {
        T::deserialize(Value::from(value.as_str_or_null()?)).map(Self).map_err(FromSqlError::other)
    }
}

impl<T: Serialize> ToSql for Json<T> {
    fn to_sql(&self, to: Assign) -> rusqlite::Result<()> {
        let json = serde_json::to_string(&self.0).map_err(unstorable)?;
        Some(json).filter(|json| json != "null").to_sql(to)
    }
}

impl<T: DeserializeOwned> FromSql for Json<T> {
    fn column_result(value: ValueRef) -> FromSqlResult<Self> {
        serde_json::from_str(value.as_str_or_null()?.unwrap_or("null")).map(Self).map_err(FromSqlError::other)
    }
}

impl ToSql for Millis {
    fn to_sql(&self, to: Assign) -> rusqlite::Result<()> {
        self.0.as_millisecond().to_sql(to)
    }
}

impl FromSql for Millis {
    fn column_result(value: ValueRef) -> FromSqlResult<Self> {
        Timestamp::from_millisecond(value.as_i64()?).map(Self).map_err(FromSqlError::other)
    }
}
