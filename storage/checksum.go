package storage

import "hash/crc32"

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

// checksum returns the CRC-32C of the parts in order.
func checksum(parts ...[]byte) uint32 {
	var sum uint32
	for _, part := range parts {
		sum = crc32.Update(sum, castagnoli, part)
	}
	return sum
}

// joinChecksums returns the checksum of two byte strings end to end, from the checksum of each. Import needs it
// because the pieces of a record arrive in any order. A CRC is a remainder of polynomials over GF(2), so appending
// n bytes multiplies the first by x^(8n).
func joinChecksums(first, second uint32, secondLength int64) uint32 {
	power := uint32(1) << (31 - 8) // x^8: the top bit is x^0
	for n := secondLength; n > 0; n >>= 1 {
		if n&1 != 0 {
			first = multiplyPolynomials(first, power)
		}
		power = multiplyPolynomials(power, power)
	}
	return first ^ second
}

func multiplyPolynomials(a, b uint32) uint32 {
	var product uint32
	for ; a != 0; a <<= 1 {
		product ^= b * (a >> 31)
		b = b>>1 ^ crc32.Castagnoli*(b&1)
	}
	return product
}
