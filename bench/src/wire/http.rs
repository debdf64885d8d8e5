//! HTTP/1.1 to shardvec, in any of its encodings.

use anyhow::{Context, Result, ensure};
use bytes::Bytes;
use httparse::Status;
use shardvec_protocol::{Error, LookupReply, frame, json, quoted, raw};

use super::bodies::Bodies;
use super::json::JsonReply;
use super::{Call, Packed, Reply, Wire, parse};
use crate::Encoding;
use crate::check::Checker;
use crate::driver::Load;
use crate::packing::Packing;

/// A head ends in room for the body's length, which is filled in once the body is written.
const HEAD_END: &str = "content-length:           \r\n\r\n";

pub struct Http {
    encoding: Encoding,
    /// The request head of each [`Call`].
    heads: [String; 3],
    bodies: Bodies,
    packing: Packing,
    reply: Option<ReplyHead>,
}

#[derive(Clone, Copy, Default)]
struct ReplyHead {
    status: u16,
    body_start: usize,
    body_bytes: usize,
    missing: usize,
    closing: bool,
}

impl Http {
    pub fn new(load: &Load) -> Self {
        let Load { table, options, .. } = *load;
        let (encoding, bodies) = (options.encoding(), Bodies::new(table, options));
        let content_type = match encoding {
            Encoding::Raw => raw::CONTENT_TYPE,
            Encoding::Frame => frame::CONTENT_TYPE,
            Encoding::Json => json::CONTENT_TYPE,
        };
        let head = |call: &str| {
            format!(
                "POST /v1/tables/{table}/{call} HTTP/1.1\r\nhost: {}\r\n\
                 content-type: {content_type}\r\n{HEAD_END}",
                load.target.address
            )
        };
        let heads = [&format!("lookup{}", bodies.lookup_query()), "upsert", "push"].map(head);
        let packing = Packing { dtype: options.reply_dtype.into(), dim: options.dim };
        Self { encoding, heads, bodies, packing, reply: None }
    }

    fn check_frame(&self, body: &Bytes, ids: &[u64], checker: &mut Checker) -> Result<()> {
        let reply = LookupReply::from_part(&frame::decode_single(body)?)?;
        checker.check(ids, &Packed::new(self.packing, reply.vectors.bytes())?, reply.missing.len())
    }
}

impl Wire for Http {
    fn encode(&mut self, call: Call, ids: &[u64], out: &mut Vec<u8>) {
        self.reply = None;
        out.extend_from_slice(self.heads[call as usize].as_bytes());
        let body_start = out.len();
        self.bodies.write(call, ids, out);
        let mut digits = itoa::Buffer::new();
        let length = digits.format(out.len() - body_start).as_bytes();
        let end = body_start - "\r\n\r\n".len();
        out[end - length.len()..end].copy_from_slice(length);
    }

    fn scan(&mut self, inbox: &[u8]) -> Result<Option<Reply>> {
        if self.reply.is_none() {
            self.reply = read_head(inbox)?;
        }
        let Some(head) = self.reply else { return Ok(None) };
        let body = &inbox[head.body_start..];
        if body.len() < head.body_bytes {
            return Ok(None);
        }
        ensure!(body.len() == head.body_bytes, "wrong reply: more bytes than its Content-Length");
        let refusal = (head.status != 200).then(|| match serde_json::from_slice::<Error>(body) {
            Ok(error) => format!("{}: {error}", head.status),
            Err(_) => format!("{}: {}", head.status, quoted(&String::from_utf8_lossy(body))),
        });
        Ok(Some(Reply { refusal, closing: head.closing }))
    }

    fn check(&mut self, inbox: &mut Vec<u8>, ids: &[u64], checker: &mut Checker) -> Result<()> {
        let head = self.reply.context("no reply has arrived")?;
        let body = &inbox[head.body_start..];
        match self.encoding {
            Encoding::Raw => checker.check(ids, &Packed::new(self.packing, body)?, head.missing),
            Encoding::Json => {
                let reply = JsonReply::new(body, self.packing.dim)?;
                checker.check(ids, &reply, reply.missing)
            }
            Encoding::Frame => {
                // The decoder shares the buffer. Once it lets go, the buffer returns uncopied.
                let shared = Bytes::from(std::mem::take(inbox));
                let checked = self.check_frame(&shared.slice(head.body_start..), ids, checker);
                *inbox = shared.into();
                checked
            }
        }
    }
}

fn read_head(inbox: &[u8]) -> Result<Option<ReplyHead>> {
    let mut headers = [httparse::EMPTY_HEADER; 32];
    let mut reply = httparse::Response::new(&mut headers);
    let Status::Complete(body_start) = reply.parse(inbox).context("the reply is not HTTP")? else {
        return Ok(None);
    };
    let header = |name: &str| {
        let found = reply.headers.iter().find(|header| header.name.eq_ignore_ascii_case(name));
        found.map(|header| header.value)
    };
    Ok(Some(ReplyHead {
        status: reply.code.unwrap_or_default(),
        body_start,
        body_bytes: header("content-length")
            .and_then(parse)
            .context("the reply has no Content-Length")?,
        missing: header("shardvec-missing").and_then(parse).unwrap_or(0),
        closing: header("connection").is_some_and(|value| value.eq_ignore_ascii_case(b"close")),
    }))
}
