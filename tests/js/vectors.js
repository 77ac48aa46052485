// Checks this implementation against protocol/vectors: `node vectors.js`.

import assert from 'node:assert/strict'
import { readFileSync } from 'node:fs'
import { test } from 'node:test'
import { decode } from '@msgpack/msgpack'
import { Book } from './book.js'
import { startHost } from './host.js'
import { idOf, isRecord, keyOf, secretOf, sign, signersOf } from './records.js'

const load = (name) => JSON.parse(readFileSync(new URL(`../../protocol/vectors/${name}`, import.meta.url)))

test('records.json', async () => {
  const { keys, records } = load('records.json')
  const secrets = {}
  for (const { seed, key, peerId } of Object.values(keys)) {
    secrets[key] = await secretOf(seed)
    const host = await startHost(secrets[key])
    await host.stop()
    assert.deepEqual([keyOf(secrets[key]), String(host.peerId)], [key, peerId])
  }
  for (const { id, signers, record } of records) {
    assert.ok(isRecord(record))
    assert.equal(idOf(record), id)
    assert.deepEqual(signersOf(record), signers)
    assert.deepEqual(signersOf({ ...record, added: 1 }), [])
    const signedAgain = signers.reduce((draft, key) => sign(draft, secrets[key]), { ...record, sigs: [] })
    assert.deepEqual(signedAgain, record)
  }
})

test('asks.json', () => {
  const { nowMs, inOrder, digest } = load('asks.json')
  const book = new Book('sim', () => nowMs)
  for (const { why, msgpack, verdict, rule } of inOrder) {
    const got = book.judge(decode(Buffer.from(msgpack, 'hex')))
    assert.deepEqual([why, got.verdict, got.rule], [why, verdict, rule])
  }
  const expected = Buffer.alloc(2048)
  for (const [bucket, bytes] of Object.entries(digest)) expected.write(bytes, 8 * bucket, 'hex')
  assert.deepEqual(book.digest(), expected)
})

test('proto.json', () => {
  const { id, signers, record, msgpack } = load('proto.json')
  assert.deepEqual([idOf(record), signersOf(record)], [id, signers])
  assert.throws(() => decode(Buffer.from(msgpack, 'hex')), /__proto__/)
})
