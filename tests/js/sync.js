// protocol/03-asks.md, Sync, over the frames of protocol/05-transport.md.

import { decode, encode } from '@msgpack/msgpack'
import { lpStream } from 'it-length-prefixed-stream'
import { bucketOf } from './book.js'

export const SYNC = '/gpumarket/sync/1.0.0'

function framed(stream) {
  const frames = lpStream(stream, { maxDataLength: 262_144 })
  return {
    read: async () => decode((await frames.read()).subarray()),
    write: (value) => frames.write(encode(value))
  }
}

// UTF-8 sorts by code point, which JavaScript's strings do not.
const byCodePoint = (one, other) => Buffer.compare(Buffer.from(one), Buffer.from(other))
const order = (one, other) =>
  one.bucket - other.bucket || byCodePoint(one.seller, other.seller) || byCodePoint(one.offerId, other.offerId)

/** Pulls into the book, and returns each page's verdicts. */
export async function pull(stream, book) {
  const frames = framed(stream)
  const pages = []
  let after = null
  do {
    await frames.write({ market: book.market, digest: book.digest(), after })
    const [head, ...asks] = await frames.read()
    if (head.refused) throw new Error(`the sync was refused: ${head.refused}: ${head.detail}`)
    if (after && head.after && order(head.after, after) <= 0) throw new Error('the cursor did not rise')
    const verdicts = asks.map((ask) => book.judge(ask))
    const rejected = verdicts.find(({ verdict }) => verdict === 'reject')
    if (rejected) throw new Error(`the sync brought a rejected ask: ${rejected.rule}`)
    pages.push(verdicts)
    after = head.after
  } while (after && pages.length < 1024)
  await stream.close()
  return pages
}

function answer({ market, digest, after }, book) {
  if (market !== book.market) return [{ refused: 'bad_message', detail: `this is ${book.market}` }]
  const own = book.digest()
  const due = book
    .entries()
    .filter(({ cursor }) => !bucketOf(own, cursor.bucket).equals(bucketOf(digest, cursor.bucket)))
    .filter(({ cursor }) => !after || order(cursor, after) > 0)
    .sort((one, other) => order(one.cursor, other.cursor))
  const page = due.slice(0, 11) // So many of the largest asks fit a page.
  const head = { after: page.length < due.length ? page.at(-1).cursor : null, nowMs: book.now() }
  return [head, ...page.map(({ ask }) => ask)]
}

/** Answers requests until the stream ends or brings a bad one. */
export async function serve(stream, book) {
  const frames = framed(stream)
  try {
    for (;;) await frames.write(answer(await frames.read(), book))
  } catch (error) {
    stream.abort(error)
  }
}
