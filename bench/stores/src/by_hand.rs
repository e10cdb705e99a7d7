//! The store's statements, sent straight from the caller with nothing around them: no lease
//! renewal, retries, purging, fingerprint or encoding.

use redis::aio::MultiplexedConnection;
use redis::{Script, Value};
use sqlx::{PgConnection, Row};

use crate::CENTS;

const TOKEN: &[u8] = &[7; 16];
const DAY: i64 = 24 * 60 * 60 * 1000;

macro_rules! with_time {
    ($first:literal $(NOW $rest:literal)*) => {
        concat!($first $(, "(date_part('epoch', statement_timestamp()) * 1000)::bigint", $rest)*)
    };
}

const CLAIM: &str = with_time!(
    "WITH found AS (
        SELECT format, state, owner, fingerprint, started_at, lease_until, retain, note, " NOW ", value
        FROM memo_records
        WHERE id = $1 AND NOT (format = 1 AND expires_at IS NOT NULL AND expires_at <= " NOW ")),
    inserted AS (
        INSERT INTO memo_records
        SELECT $1, 1, $2, $3, $4, " NOW ", " NOW " + $5, " NOW " + $6, $7, $8, $9
        WHERE NOT EXISTS (SELECT FROM found) ON CONFLICT DO NOTHING RETURNING 1)
    SELECT * FROM found
    UNION ALL SELECT NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL FROM inserted"
);

const COMPLETE: &str = with_time!(
    "UPDATE memo_records SET state = $2, owner = $3, fingerprint = $4, lease_until = " NOW " + $5,
        expires_at = " NOW " + $6, retain = $7, note = $8, value = $9
    WHERE id = $1 AND format = 1 AND owner = $10
        AND CASE WHEN $11 THEN state = 2 OR (state = 0 AND lease_until <= " NOW ") ELSE state = 0 END
        AND NOT (format = 1 AND expires_at IS NOT NULL AND expires_at <= " NOW ")"
);

fn id(key: &str) -> String {
    format!("by-hand:c:pay::{key}")
}

pub async fn postgres(mut connection: PgConnection, keys: Vec<String>) -> PgConnection {
    for key in keys {
        let id = id(&key);
        let query = |sql, state: i16, lease: i64, expires_in: Option<i64>, value: &[u8]| {
            let query = sqlx::query(sql)
                .bind(id.as_bytes())
                .bind(state)
                .bind(TOKEN)
                .bind(TOKEN);
            query
                .bind(lease)
                .bind(expires_in)
                .bind(DAY)
                .bind("")
                .bind(value)
        };
        let claim = query(CLAIM, 0, 30_000, None, &[]);
        let found = claim.fetch_one(&mut connection).await.unwrap();
        if let Some(value) = found.get::<Option<&[u8]>, _>(9) {
            assert_eq!(value, CENTS.to_le_bytes());
        } else {
            let complete = query(COMPLETE, 1, 0, Some(DAY), &CENTS.to_le_bytes());
            let complete = complete.bind(TOKEN).bind(false);
            let done = complete.execute(&mut connection).await.unwrap();
            assert_eq!(done.rows_affected(), 1);
        }
    }
    connection
}

pub async fn redis(
    mut connection: MultiplexedConnection,
    keys: Vec<String>,
) -> MultiplexedConnection {
    static SCRIPT: std::sync::LazyLock<Script> = std::sync::LazyLock::new(|| {
        Script::new(include_str!(
            "../../../memo-core/src/store/redis/record.lua"
        ))
    });
    for key in keys {
        let id = id(&key);
        let mut claim = SCRIPT.key(&id);
        claim.arg(("insert", 2, "", 0, TOKEN, TOKEN, 30_000, "", DAY, "", ""));
        if let Value::Array(found) = claim.invoke_async(&mut connection).await.unwrap() {
            assert_eq!(found[8], Value::BulkString(CENTS.to_le_bytes().into()));
        } else {
            let (mut complete, value) = (SCRIPT.key(&id), &CENTS.to_le_bytes()[..]);
            complete.arg(("replace", TOKEN, 0, 1, TOKEN, TOKEN, 0, DAY, DAY, "", value));
            assert!(
                complete
                    .invoke_async::<bool>(&mut connection)
                    .await
                    .unwrap()
            );
        }
    }
    connection
}
