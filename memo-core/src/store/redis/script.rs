//! The Lua scripts.

use std::sync::LazyLock;

use redis::Cmd;

pub(super) static RECORD: LazyLock<Script> =
    LazyLock::new(|| Script::new(include_str!("record.lua")));
pub(super) static LIST_STEP: LazyLock<Script> =
    LazyLock::new(|| Script::new(include_str!("list_step.lua")));
pub(super) static NOT_DONE: LazyLock<Script> =
    LazyLock::new(|| Script::new(include_str!("not_done.lua")));

pub(super) struct Script {
    source: &'static str,
    hash: String,
}

impl Script {
    fn new(source: &'static str) -> Script {
        let hash = redis::Script::new(source).get_hash().into();
        Script { source, hash }
    }

    pub(super) fn all() -> [&'static Script; 3] {
        [&RECORD, &LIST_STEP, &NOT_DONE]
    }

    pub(super) fn call(&self, keys: &[&[u8]]) -> Cmd {
        let mut command = Cmd::with_capacity(16, 256 + keys[0].len());
        command
            .arg("EVALSHA")
            .arg(&self.hash)
            .arg(keys.len())
            .arg(keys);
        command
    }

    pub(super) fn load(&self) -> Cmd {
        let mut command = redis::cmd("SCRIPT");
        command.arg("LOAD").arg(self.source);
        command
    }

    /// Redis names a command that an ACL refuses only by the script's hash and line.
    pub(super) fn command_at_fault(error: &str) -> Option<&'static str> {
        let script = (Script::all().into_iter()).find(|script| error.contains(&script.hash))?;
        let (_, after) = error.split_once("@user_script:")?;
        let line = after.split(|c: char| !c.is_ascii_digit()).next()?;
        let line = script
            .source
            .lines()
            .nth(line.parse::<usize>().ok()?.checked_sub(1)?)?;
        line.split_once("redis.call('")?.1.split('\'').next()
    }
}
