// protocol/01-records.md: keys, canonical form, ids and signatures.

import { createHash } from 'node:crypto'
import { generateKeyPairFromSeed, publicKeyFromRaw } from '@libp2p/crypto/keys'

const hex = (bytes) => Buffer.from(bytes).toString('hex')

export const sha256 = (data) => createHash('sha256').update(data).digest()
export const isObject = (value) => value != null && Object.getPrototypeOf(value) === Object.prototype
export const isText = (value) => typeof value === 'string' && value.isWellFormed()
export const isTextUpTo = (most, value) => isText(value) && value !== '' && [...value].length <= most
export const isKey = (value) => isText(value) && /^ed25519:[0-9a-f]{64}$/.test(value)
export const isInstant = (value) => isText(value) && /^\d{4}-/.test(value) && new Date(value).toJSON() === value
export const instant = (ms) => new Date(ms).toISOString()

export const secretOf = (seed) => generateKeyPairFromSeed('Ed25519', Buffer.from(seed, 'hex'))
export const keyOf = (secret) => `ed25519:${hex(secret.publicKey.raw)}`

/** Whether a record may hold this value, with at most `depth` levels of nesting. */
export function isPlain(value, depth) {
  const inner = (each) => isPlain(each, depth - 1)
  if (Array.isArray(value)) return depth > 0 && value.every(inner)
  if (isObject(value)) return depth > 0 && Object.entries(value).flat().every(inner)
  return value === null || typeof value === 'boolean' || Number.isSafeInteger(value) || isText(value)
}

export const isRecord = (value, depth = 32) =>
  isObject(value) &&
  isPlain(value, depth) &&
  isText(value.openswarm) &&
  /^0\.\d+(\.\d+)?$/.test(value.openswarm) &&
  isText(value.type) &&
  isInstant(value.createdAt) &&
  Array.isArray(value.sigs) &&
  value.sigs.length <= 16 &&
  value.sigs.every(isObject)

/** RFC 8785, which is JavaScript's own order of keys and its own spelling of values. */
function canonical(value) {
  if (Array.isArray(value)) return `[${value.map(canonical)}]`
  if (!isObject(value)) return JSON.stringify(value)
  const keys = Object.keys(value).sort()
  return `{${keys.map((key) => `${JSON.stringify(key)}:${canonical(value[key])}`)}}`
}

const unsigned = ({ sigs, ...rest }) => canonical(rest)
const signedMessage = (record) => Buffer.from(`openswarm:sig:v1:${record.type}\n${unsigned(record)}`)

export const idOf = (record) => `sha256:${hex(sha256(unsigned(record)))}`

export function sign(record, secret) {
  const sig = Buffer.from(secret.sign(signedMessage(record))).toString('base64')
  return { ...record, sigs: [...(record.sigs ?? []), { alg: 'ed25519', key: keyOf(secret), sig }] }
}

function isGood({ key, sig }, message) {
  if (!isKey(key) || !isText(sig) || !/^[A-Za-z0-9+/]{86}==$/.test(sig)) return false
  const publicKey = publicKeyFromRaw(Buffer.from(key.slice('ed25519:'.length), 'hex'))
  return publicKey.verify(message, Buffer.from(sig, 'base64'))
}

/** The keys that signed it, or none if it is not valid. */
export function signersOf(record) {
  const message = signedMessage(record)
  const sigs = record.sigs.filter(({ alg }) => alg === 'ed25519')
  return sigs.every((each) => isGood(each, message)) ? sigs.map(({ key }) => key) : []
}
