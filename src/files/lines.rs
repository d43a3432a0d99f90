//! A file as lines of text. A byte order mark or a setting picks the encoding; nothing is guessed.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use encoding_rs::{Decoder, DecoderResult};

use crate::encoding::Encoding;
use crate::{Error, Result};

const BLOCK: usize = 64 * 1024;
/// Ctrl-Z, with which DOS programs end a file.
const END_OF_FILE: char = '\u{1A}';

pub struct Lines {
    name: String,
    file: File,
    decoder: Decoder,
    text: String,
    /// How much of `text` has been given out.
    taken: usize,
    state: State,
    most_bytes: usize,
    /// That of the line given out last, from 1.
    pub number: u64,
}

#[derive(PartialEq)]
enum State {
    Reading,
    Ended,
    /// Right after `text`.
    Malformed,
}

impl Lines {
    pub fn open(path: &Path, encoding: Encoding, most_bytes: usize) -> Result<Self> {
        let name = path.display().to_string();
        let file = File::open(path).map_err(|error| Error::other(format!("cannot read {name}: {error}")))?;
        Ok(Self {
            name,
            file,
            decoder: encoding.0.new_decoder(),
            text: String::new(),
            taken: 0,
            state: State::Reading,
            most_bytes,
            number: 0,
        })
    }

    pub fn fault(&self, line: u64, why: impl std::fmt::Display) -> Error {
        Error::other(format!("{}:{line}: {why}", self.name))
    }

    pub fn most_bytes(&self) -> usize {
        self.most_bytes
    }

    /// The next line with its ending, which is LF, CRLF or CR.
    pub fn next(&mut self) -> Result<Option<&str>> {
        let mut searched = 0;
        let length = loop {
            let rest = &self.text.as_bytes()[self.taken..];
            let end = rest[searched..].iter().position(|byte| matches!(byte, b'\n' | b'\r')).map(|at| searched + at);
            match (end.map(|end| (end, &rest[end..])), &self.state) {
                (Some((end, [b'\r', b'\n', ..])), _) => break end + 2,
                (Some((_, [b'\r'])), State::Reading) | (None, State::Reading) => searched = end.unwrap_or(rest.len()),
                (Some((end, _)), _) => break end + 1,
                (None, State::Ended) if rest.is_empty() => return Ok(None),
                (None, State::Ended) => break rest.len(),
                (None, State::Malformed) => return Err(self.fault(self.number + 1, self.malformed())),
            }
            self.check_length(searched)?;
            self.fill()?;
        };
        self.check_length(length.saturating_sub("\r\n".len()))?;
        // An editor may have added a line ending after the final Ctrl-Z.
        let mut is_last = false;
        if self.text[self.taken..][..length].trim_end_matches(['\r', '\n']).ends_with(END_OF_FILE) {
            if self.state == State::Reading && self.text[self.taken + length..].trim().is_empty() {
                self.fill()?;
            }
            is_last = self.state == State::Ended && self.text[self.taken + length..].trim().is_empty();
        }
        (self.number, self.taken) = (self.number + 1, self.taken + length);
        let line = &self.text[self.taken - length..self.taken];
        Ok(Some(if is_last { line.trim_end_matches(['\r', '\n', END_OF_FILE]) } else { line }))
    }

    fn check_length(&self, bytes: usize) -> Result<()> {
        match bytes > self.most_bytes {
            true => {
                Err(self
                    .fault(self.number + 1, format!("the line is longer than the limit of {} bytes", self.most_bytes)))
            }
            false => Ok(()),
        }
    }

    /// The text that has been decoded and not [consumed](Self::consume), for one who wants no lines. Empty at the end.
    pub(super) fn block(&mut self) -> Result<&[u8]> {
        while self.taken == self.text.len() && self.state != State::Ended {
            if self.state == State::Malformed {
                return Err(Error::other(self.malformed()));
            }
            self.fill()?;
        }
        Ok(&self.text.as_bytes()[self.taken..])
    }

    pub(super) fn consume(&mut self, bytes: usize) -> &[u8] {
        self.taken += bytes;
        &self.text.as_bytes()[self.taken - bytes..self.taken]
    }

    fn malformed(&self) -> String {
        format!("this line is not {}; name the file's encoding", self.decoder.encoding().name())
    }

    fn fill(&mut self) -> Result<()> {
        self.text.drain(..std::mem::take(&mut self.taken));
        let mut block = [0; BLOCK];
        let read = self.file.read(&mut block).map_err(|error| self.fault(self.number + 1, error))?;
        self.text.reserve(self.decoder.max_utf8_buffer_length_without_replacement(read).unwrap_or(4 * BLOCK));
        match self.decoder.decode_to_string_without_replacement(&block[..read], &mut self.text, read == 0).0 {
            DecoderResult::Malformed(..) => self.state = State::Malformed,
            _ if read == 0 => self.state = State::Ended,
            _ => {}
        }
        Ok(())
    }
}
