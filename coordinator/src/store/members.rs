//! Stores the certificate authority's keys, and the invited, enrolled and revoked members.

use anyhow::{Context, Result};
use jiff::Timestamp;
use myrmex_proto::{Member, MemberStatus, Role};

use super::authority_keys::AuthorityKeys;
use super::{Store, format_current_time};

/// The operator that commands act as when `--data` is the coordinator's own directory.
pub const LOCAL_OPERATOR: &str = "local";

pub struct StoredMember {
    /// `member.key` is empty until the member has joined.
    pub member: Member,
    /// The secret and the expiry time of its token.
    pub invitation: Option<(Vec<u8>, Timestamp)>,
    pub invited_by: Option<String>,
    pub is_revoked: bool,
    pub last_seen: Option<String>,
    pub status: Option<MemberStatus>,
}

impl StoredMember {
    pub fn is_active(&self) -> bool {
        !self.member.key.is_empty() && !self.is_revoked
    }
}

impl Store {
    pub fn get_keys(&self) -> Result<AuthorityKeys> {
        let (key, certificate, local_key) = self.lock_connection().query_row(
            "SELECT key, certificate, local_key FROM authority",
            [],
            |row| row.try_into(),
        )?;
        Ok(AuthorityKeys { key, certificate, local_key })
    }

    /// Returns all members, sorted by name.
    pub fn list_members(&self) -> Result<Vec<StoredMember>> {
        self.query_all("SELECT * FROM member ORDER BY name", [], |row| {
            let text = |column: &str| row.get::<_, Option<String>>(column);
            let role_name = text("role")?.unwrap_or_default();
            let role = Role::from_name(&role_name)
                .with_context(|| format!("a stored member has the invalid role {role_name:?}"))?;
            Ok(StoredMember {
                member: Member {
                    name: row.get("name")?,
                    role: role.into(),
                    key: text("key")?.unwrap_or_default(),
                    via: row.get("via")?,
                },
                invitation: Option::zip(
                    row.get("secret")?,
                    text("invited_until")?.map(|time| time.parse()).transpose()?,
                ),
                invited_by: text("invited_by")?,
                is_revoked: text("revoked")?.is_some(),
                last_seen: text("last_seen")?,
                status: text("presence")?.and_then(|json| serde_json::from_str(&json).ok()),
            })
        })
    }

    /// Stores an invitation, replacing any member of the same name.
    pub fn insert_invitation(
        &self,
        member: &Member,
        invited_by: &str,
        secret: &[u8],
        expires_at: Timestamp,
    ) -> Result<()> {
        let sql = "INSERT OR REPLACE INTO member (name, role, via, invited_by, secret, invited_until) VALUES (?, ?, ?, ?, ?, ?)";
        self.lock_connection().execute(
            sql,
            (&member.name, member.role().name(), &member.via, invited_by, secret, expires_at.to_string()),
        )?;
        Ok(())
    }

    pub fn enrol_member(&self, member: &Member) -> Result<()> {
        let sql = "INSERT INTO member (name, role, via, key) VALUES (?, ?, ?, ?)
                   ON CONFLICT (name) DO UPDATE SET key = excluded.key, secret = NULL, invited_until = NULL";
        self.lock_connection()
            .execute(sql, (&member.name, member.role().name(), &member.via, &member.key))?;
        Ok(())
    }

    /// Revokes `name` and the unused tokens that it has issued.
    pub fn revoke_member(&self, name: &str) -> Result<()> {
        let sql = "UPDATE member SET revoked = coalesce(revoked, ?1), secret = NULL, invited_until = NULL
                   WHERE name = ?2 OR (invited_by = ?2 AND key IS NULL)";
        self.lock_connection().execute(sql, (format_current_time(), name))?;
        Ok(())
    }

    /// Stores each member's latest status, so that it can be listed while the member is offline.
    pub fn save_member_statuses(&self, online_members: &[MemberStatus]) -> Result<()> {
        let mut db = self.lock_connection();
        let db = db.transaction()?;
        for status in online_members {
            let mut update =
                db.prepare_cached("UPDATE member SET last_seen = ?, presence = ? WHERE name = ?")?;
            update.execute((format_current_time(), serde_json::to_string(status)?, &status.name))?;
        }
        Ok(db.commit()?)
    }
}
