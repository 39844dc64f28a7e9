openapi: 3.0.3
info:
  title: Acme Data
  version: "1"
servers:
  - url: https://api.example.com/v1
paths:
  /companies/verify:
    post:
      operationId: company.verify
      tags: [companies]
      summary: Company verification
      description: Checks a company against the public register.
      requestBody:
        required: true
        content:
          application/json:
            schema:
              $ref: "#/components/schemas/Query"
      responses: &company
        "200":
          description: The company.
  /companies/{id}:
    get:
      operationId: company.get
      tags: [companies]
      summary: Company details
      parameters:
        - name: id
          in: path
          required: true
          schema: &id
            type: string
            maxLength: 40
        - name: fields
          in: query
          schema:
            type: array
            items:
              enum: [name, country, status]
      responses: *company
  /health:
    get:
      tags: [operations]
      responses:
        "204":
          description: All is well.
components:
  schemas:
    Query:
      type: object
      required: [company_id]
      additionalProperties: false
      properties:
        company_id: *id
        country:
          type: string
          nullable: true
